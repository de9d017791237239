# Natural shifts: from photographs to art, cartoons and sketches.
CFGS:
  - cfgs/folder/source.yaml
  - cfgs/folder/norm.yaml
  - cfgs/folder/tent.yaml
  - cfgs/folder/roid.yaml
  - cfgs/folder/t3a.yaml
  - cfgs/folder/colearn.yaml
  - cfgs/folder/clesp_plus.yaml
  - {CFG: cfgs/folder/clesp_plus.yaml, GRID: {DESC: CLESP+ with encoder, MODEL.ENCODER: "hf:facebook/dinov2-small"}}
  - {CFG: cfgs/folder/clesp_plus.yaml, GRID: {DESC: No mixture, CLESP_PLUS.MIXTURE: False}}
  - {CFG: cfgs/folder/clesp_plus.yaml, GRID: {DESC: Another member, MODEL.ENCODER: "timm:resnet50.a1_in1k"}}
GRID:
  SETTING: reset_each_shift
  RNG_SEED: [1, 2, 3]
  MIXED_PRECISION: True
  CORRUPTION.IMAGE_SIZE: 128
  CORRUPTION.SUBSET: random
  TEST.NUM_WORKERS: 0
  MODEL.ARCH: timm:resnet18
  MODEL.CKPT_PATH: standin/pacs_members/resnet18.pt
  DATA_DIR: standin/PACS
  CORRUPTION.TYPE: [[art_painting, cartoon, sketch]]
  CORRUPTION.NUM_EX: 960
  SAVE_DIR: logs/reference/pacs
