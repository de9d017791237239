# The CLESP paper's figures 1 to 3 on corrupted images: two runs per corruption, until validation stops them.
CFGS:
  - ../cifar10c/clesp_offline.yaml
  - ../cifar100c/clesp_offline.yaml
  - ../imagenetc/clesp_offline.yaml
GRID:
  RNG_SEED: [1, 2]
  OFFLINE.EPOCHS: 100
  SAVE_DIR: ./logs/clesp_paper
