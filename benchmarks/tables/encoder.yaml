# Whether an encoder helps on corruptions too.
CFGS:
  - cfgs/cifar10c/source.yaml
  - {CFG: cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: No mixture, CLESP_PLUS.MIXTURE: False}}
  - cfgs/cifar10c/clesp_plus.yaml
  - {CFG: cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: CLESP+ with encoder, MODEL.ENCODER: "hf:facebook/dinov2-small"}}
GRID:
  CLESP_PLUS.PASSES: 1.25
  CLESP_PLUS.SHARPNESS: 30
  CLESP_PLUS.FLIP: False
  MODEL.MEMBERS: cifar:resnet20
  CORRUPTION.NUM_EX: 600
  MIXED_PRECISION: True
  MODEL.WEIGHTS_DIR: standin/members
  DATA_DIR: standin/data
  SAVE_DIR: logs/reference/encoder
