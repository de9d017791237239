# Three members on a tenth of the continual stream.
CFGS:
  - cfgs/cifar10c/source.yaml
  - cfgs/cifar10c/norm.yaml
  - cfgs/cifar10c/norm_alpha.yaml
  - {CFG: cfgs/cifar10c/norm_alpha.yaml, GRID: {DESC: Norm-alpha at 0.35, BN.ALPHA: 0.35}}
  - cfgs/cifar10c/tent.yaml
  - cfgs/cifar10c/eata.yaml
  - cfgs/cifar10c/roid.yaml
  - cfgs/cifar10c/cmf.yaml
  - cfgs/cifar10c/cotta.yaml
  - cfgs/cifar10c/clesp_plus.yaml
GRID:
  MODEL.MEMBERS: [[cifar:resnet20, cifar:mobilenetv2_x0_5, cifar:shufflenetv2_x0_5]]
  CORRUPTION.NUM_EX: 1000
  MODEL.WEIGHTS_DIR: standin/members
  DATA_DIR: standin/data
  CLEAN_DIR: standin/clean
  SAVE_DIR: logs/reference/continual
