# A zero-shot member on PACS.
CFGS:
  - cfgs/zero_shot/source.yaml
  - cfgs/zero_shot/tda.yaml
  - cfgs/zero_shot/stata.yaml
GRID:
  MODEL.MEMBERS: hf:google/siglip-base-patch16-224
  MIXED_PRECISION: True
  DATA_DIR: standin/PACS
  CORRUPTION.TYPE: [[art_painting, cartoon, sketch]]
  CORRUPTION.NUM_EX: 256
  CORRUPTION.SUBSET: random
  CORRUPTION.IMAGE_SIZE: 128
  TEST.NUM_WORKERS: 0
  SAVE_DIR: logs/reference/siglip
