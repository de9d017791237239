# What `reproduce imagenetc_csc` runs: a long stream of the ReservoirTTA paper, and clesp_plus in the same setting.
CFGS:
  - ../imagenetc/source.yaml
  - ../imagenetc/tent.yaml
  - ../imagenetc/eata.yaml
  - ../imagenetc/rdumb.yaml
  - {CFG: ../imagenetc/roid.yaml, GRID: {ROID.USE_CONSISTENCY: False, ROID.USE_PRIOR_CORRECTION: False}}
  - ../imagenetc/petta.yaml
  - ../imagenetc/reservoir.yaml
  - ../imagenetc/clesp_plus.yaml
GRID:
  MODEL.MEMBERS: torchvision:resnet50:IMAGENET1K_V1
  CORRUPTION.ROUNDS: 20
  TEST.SHUFFLE: True
  SAVE_DIR: ./logs/reproduce/imagenetc_csc
