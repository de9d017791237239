# The baselines whose errors are compared with those of Marsden and Döbler's classes.
CFGS:
  - cfgs/cifar10c/source.yaml
  - cfgs/cifar10c/norm.yaml
  - cfgs/cifar10c/tent.yaml
  - cfgs/cifar10c/eata.yaml
  - cfgs/cifar10c/eta.yaml
  - cfgs/cifar10c/rpl.yaml
  - cfgs/cifar10c/sar.yaml
  - cfgs/cifar10c/deyo.yaml
  - cfgs/cifar10c/roid.yaml
  - cfgs/cifar10c/cotta.yaml
GRID:
  MODEL.MEMBERS: cifar:resnet20
  CORRUPTION.NUM_EX: 1000
  MODEL.WEIGHTS_DIR: standin/members
  DATA_DIR: standin/data
  CLEAN_DIR: standin/clean
  SAVE_DIR: logs/reference/baselines
