# CLESP+ without each of its parts, on three corruptions at their full length.
CFGS:
  - cfgs/cifar10c/clesp_plus.yaml
  - {CFG: cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: No filters, CLESP_PLUS.VIEWS: False}}
  - {CFG: cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: No median, CLESP_PLUS.DESPECKLE: False}}
  - {CFG: cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: Equal weights, CLESP_PLUS.SHARPNESS: 0}}
  - {CFG: cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: No mixture, CLESP_PLUS.MIXTURE: False}}
  - {CFG: cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: No learning, OPTIM.LR: 0}}
  - {CFG: cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: No augmentation, CLESP_PLUS.AUGMENT: False}}
  - {CFG: cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: No pull, CLESP_PLUS.PULL: 0}}
GRID:
  MODEL.MEMBERS: cifar:resnet20
  CORRUPTION.TYPE: [[impulse_noise, glass_blur, fog]]
  MIXED_PRECISION: True
  MODEL.WEIGHTS_DIR: standin/members
  DATA_DIR: standin/data
  CLEAN_DIR: standin/clean
  SAVE_DIR: logs/reference/ablation
