# The main command and its unadapted members, on the whole stream.
CFGS:
  - {CFG: cfgs/cifar10c/source.yaml, GRID: {MODEL.COMBINE: vote}}
  - cfgs/cifar10c/clesp.yaml
GRID:
  MODEL.WEIGHTS_DIR: standin/members
  DATA_DIR: standin/data
  CLEAN_DIR: standin/clean
  SAVE_DIR: logs/reference/main
