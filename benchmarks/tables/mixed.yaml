# All corruptions are shuffled together.
CFGS:
  - cfgs/cifar10c/source.yaml
  - cfgs/cifar10c/norm.yaml
  - cfgs/cifar10c/eata.yaml
  - cfgs/cifar10c/roid.yaml
  - cfgs/cifar10c/clesp_plus.yaml
GRID:
  SETTING: mixed_domains
  MODEL.MEMBERS: [[cifar:resnet20, cifar:mobilenetv2_x0_5, cifar:shufflenetv2_x0_5]]
  CORRUPTION.NUM_EX: 200
  MODEL.WEIGHTS_DIR: standin/members
  DATA_DIR: standin/data
  CLEAN_DIR: standin/clean
  SAVE_DIR: logs/reference/mixed
