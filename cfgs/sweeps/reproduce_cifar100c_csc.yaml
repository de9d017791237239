# What `reproduce cifar100c_csc` runs: a long stream of the ReservoirTTA paper, and clesp_plus in the same setting.
CFGS:
  - ../cifar100c/source.yaml
  - ../cifar100c/tent.yaml
  - ../cifar100c/eata.yaml
  - ../cifar100c/rdumb.yaml
  - {CFG: ../cifar100c/roid.yaml, GRID: {ROID.USE_CONSISTENCY: False, ROID.USE_PRIOR_CORRECTION: False}}
  - ../cifar100c/petta.yaml
  - ../cifar100c/reservoir.yaml
  - ../cifar100c/clesp_plus.yaml
GRID:
  MODEL.MEMBERS: robustbench:Hendrycks2020AugMix_ResNeXt
  CORRUPTION.ROUNDS: 20
  TEST.SHUFFLE: True
  SAVE_DIR: ./logs/reproduce/cifar100c_csc
