# The CLESP paper's figure 3, and IEL's, on clean images.
CFGS:
  - ../cifar10c/clesp_offline.yaml
  - ../cifar100c/clesp_offline.yaml
  - ../imagenetc/clesp_offline.yaml
  - ../cifar10c/iel.yaml
  - ../cifar100c/iel.yaml
  - ../imagenetc/iel.yaml
GRID:
  CORRUPTION.TYPE: clean
  RNG_SEED: [1, 2]
  OFFLINE.EPOCHS: 20
  SAVE_DIR: ./logs/clesp_paper_clean
