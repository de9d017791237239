# The images come one at a time.
CFGS:
  - cfgs/cifar10c/source.yaml
  - {CFG: cfgs/cifar10c/norm.yaml, GRID: {TEST.WINDOW_LENGTH: 32}}
  - {CFG: cfgs/cifar10c/eata.yaml, GRID: {TEST.WINDOW_LENGTH: 32}}
  - {CFG: cfgs/cifar10c/roid.yaml, GRID: {TEST.WINDOW_LENGTH: 32}}
  - cfgs/cifar10c/rotta.yaml
  - cfgs/cifar10c/clesp_plus.yaml
GRID:
  TEST.BATCH_SIZE: 1
  MODEL.MEMBERS: [[cifar:resnet20, cifar:mobilenetv2_x0_5, cifar:shufflenetv2_x0_5]]
  CORRUPTION.NUM_EX: 200
  MODEL.WEIGHTS_DIR: standin/members
  DATA_DIR: standin/data
  CLEAN_DIR: standin/clean
  SAVE_DIR: logs/reference/batch1
