# Cityscapes to ACDC, as in CoTTA's paper: four conditions, ten rounds, no reset. Unpack ACDC to DATA_DIR/ACDC.
SETTING: continual
MODEL:
  MEMBERS: [hf:nvidia/segformer-b5-finetuned-cityscapes-1024-1024]
CORRUPTION:
  DATASET: acdc
  ROUNDS: 10
TEST:
  BATCH_SIZE: 1
OPTIM:
  METHOD: Adam
  LR: 7.5e-6
