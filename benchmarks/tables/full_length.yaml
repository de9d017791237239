# The standard continual stream at its full length, with resnet20 alone.
CFGS:
  - cfgs/cifar10c/source.yaml
  - cfgs/cifar10c/norm.yaml
  - cfgs/cifar10c/tent.yaml
  - cfgs/cifar10c/roid.yaml
  - {CFG: cfgs/cifar10c/roid.yaml, GRID: {DESC: ROID with views, MODEL.ADD_VIEWS: True}}
  - {CFG: cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: CLESP+ by default, CLESP_PLUS.PASSES: 1.25, CLESP_PLUS.SHARPNESS: 30, CLESP_PLUS.FLIP: False}}
  - cfgs/cifar10c/clesp_plus.yaml
GRID:
  MODEL.MEMBERS: cifar:resnet20
  MODEL.WEIGHTS_DIR: standin/members
  DATA_DIR: standin/data
  SAVE_DIR: logs/reference/full_length
