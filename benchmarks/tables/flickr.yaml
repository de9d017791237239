# ImageNet's 1,000 classes: photographs under Gaussian noise, with ImageNet's hyperparameters.
CFGS:
  - cfgs/folder/source.yaml
  - cfgs/folder/norm.yaml
  - {CFG: cfgs/folder/tent.yaml, GRID: {OPTIM.METHOD: SGD, OPTIM.LR: 2.5e-4}}
  - {CFG: cfgs/folder/roid.yaml, GRID: {OPTIM.METHOD: SGD, OPTIM.LR: 2.5e-4}}
  - {CFG: cfgs/folder/roid.yaml, GRID: {DESC: ROID with views, MODEL.ADD_VIEWS: True, OPTIM.METHOD: SGD, OPTIM.LR: 2.5e-4}}
  - {CFG: cfgs/folder/clesp_plus.yaml, GRID: {CLESP_PLUS.PASSES: 3, CLESP_PLUS.SHARPNESS: 15}}
  - {CFG: cfgs/folder/clesp_plus.yaml, GRID: {DESC: CLESP+ by default}}
GRID:
  MODEL.MEMBERS: timm:resnet50.tv_in1k
  CLESP_PLUS.FLIP: True
  MIXED_PRECISION: True
  DATA_DIR: standin/flickr
  CORRUPTION.TYPE: gaussian_noise
  CORRUPTION.NUM_EX: 5000
  CORRUPTION.IMAGE_SIZE: 128
  TEST.NUM_WORKERS: 0
  SAVE_DIR: logs/reference/flickr
