# IEL's tables 1 to 3.
CFGS:
  - ../cifar10c/iel.yaml
  - ../cifar100c/iel.yaml
  - ../imagenetc/iel.yaml
GRID:
  SAVE_DIR: ./logs/iel_paper
