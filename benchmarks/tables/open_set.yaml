# Ships and trucks are unknown classes.
CFGS:
  - cfgs/cifar10c/source.yaml
  - cfgs/cifar10c/norm.yaml
  - cfgs/cifar10c/tent.yaml
  - cfgs/cifar10c/unient.yaml
  - {CFG: cfgs/cifar10c/unient.yaml, GRID: {DESC: UniEnt+, UNIENT.SOFT: True}}
  - cfgs/cifar10c/clesp_plus.yaml
GRID:
  OPEN_SET.CLASSES: [[ship, truck]]
  TEST.SHUFFLE: True
  MODEL.MEMBERS: cifar:resnet20
  CORRUPTION.TYPE: [[gaussian_noise, glass_blur, motion_blur, fog, jpeg_compression]]
  CORRUPTION.NUM_EX: 1000
  MODEL.WEIGHTS_DIR: standin/members
  DATA_DIR: standin/data
  CLEAN_DIR: standin/clean
  SAVE_DIR: logs/reference/open_set
