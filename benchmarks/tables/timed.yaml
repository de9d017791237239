# Batches arrive as fast as the unadapted members answer them.
CFGS:
  - cfgs/cifar10c/source.yaml
  - cfgs/cifar10c/norm.yaml
  - cfgs/cifar10c/tent.yaml
  - cfgs/cifar10c/eata.yaml
  - cfgs/cifar10c/roid.yaml
  - {CFG: cfgs/cifar10c/roid.yaml, GRID: {DESC: ROID with views, MODEL.ADD_VIEWS: True}}
  - cfgs/cifar10c/clesp_plus.yaml
GRID:
  TEST.STREAM_SPEED: 1
  TEST.STREAM_COST: passes
  TEST.SHUFFLE: True
  MODEL.MEMBERS: [[cifar:resnet20, cifar:shufflenetv2_x0_5]]
  CORRUPTION.NUM_EX: 1000
  MODEL.WEIGHTS_DIR: standin/members
  DATA_DIR: standin/data
  CLEAN_DIR: standin/clean
  SAVE_DIR: logs/reference/timed
