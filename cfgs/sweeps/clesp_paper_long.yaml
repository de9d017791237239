# The CLESP paper's figure 4: 500 epochs at its own loss scale. Its text says fog, its caption frost.
CFGS:
  - ../cifar10c/clesp_offline.yaml
GRID:
  CORRUPTION.TYPE: [fog, frost]
  CLESP.LOSS_SCALE: 1e-11
  OFFLINE.EPOCHS: 500
  OFFLINE.STOP: none
  SAVE_DIR: ./logs/clesp_paper_long
