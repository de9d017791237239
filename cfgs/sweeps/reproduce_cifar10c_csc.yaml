# What `reproduce cifar10c_csc` runs: a long stream of the ReservoirTTA paper, and clesp_plus in the same setting.
CFGS:
  - ../cifar10c/source.yaml
  - ../cifar10c/tent.yaml
  - ../cifar10c/eata.yaml
  - ../cifar10c/rdumb.yaml
  - {CFG: ../cifar10c/roid.yaml, GRID: {ROID.USE_CONSISTENCY: False, ROID.USE_PRIOR_CORRECTION: False}}
  - ../cifar10c/petta.yaml
  - ../cifar10c/reservoir.yaml
  - ../cifar10c/clesp_plus.yaml
GRID:
  MODEL.MEMBERS: robustbench:Standard
  CORRUPTION.ROUNDS: 20
  TEST.SHUFFLE: True
  SAVE_DIR: ./logs/reproduce/cifar10c_csc
