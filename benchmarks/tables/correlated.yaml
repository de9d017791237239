# Each corruption is sorted by class.
CFGS:
  - cfgs/cifar10c/source.yaml
  - cfgs/cifar10c/norm.yaml
  - cfgs/cifar10c/eata.yaml
  - cfgs/cifar10c/roid.yaml
  - cfgs/cifar10c/lame.yaml
  - cfgs/cifar10c/rotta.yaml
  - cfgs/cifar10c/clesp_plus.yaml
GRID:
  SETTING: correlated
  MODEL.MEMBERS: [[cifar:resnet20, cifar:mobilenetv2_x0_5, cifar:shufflenetv2_x0_5]]
  CORRUPTION.TYPE: [[gaussian_noise, glass_blur, motion_blur, fog, jpeg_compression]]
  CORRUPTION.NUM_EX: 1000
  MODEL.WEIGHTS_DIR: standin/members
  DATA_DIR: standin/data
  CLEAN_DIR: standin/clean
  SAVE_DIR: logs/reference/correlated
