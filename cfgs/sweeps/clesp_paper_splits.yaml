# The CLESP paper's appendix A: validation against evaluation loss under four splits.
CFGS:
  - ../cifar10c/clesp_offline.yaml
GRID:
  OFFLINE.SPLIT: [[70, 20, 10], [75, 15, 10], [80, 10, 10], [85, 5, 10]]
  OFFLINE.EPOCHS: 20
  OFFLINE.STOP: none
  SAVE_DIR: ./logs/clesp_paper_splits
