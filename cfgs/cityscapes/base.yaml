# The validation split of Cityscapes, which is no shift for this member. Unpack it to DATA_DIR/Cityscapes.
SETTING: continual
MODEL:
  MEMBERS: [hf:nvidia/segformer-b5-finetuned-cityscapes-1024-1024]
CORRUPTION:
  DATASET: cityscapes
TEST:
  BATCH_SIZE: 1
OPTIM:
  LR: 7.5e-6
