# Your own frames, laid out as DATA_DIR/<domain>/images/ and, if you have them, DATA_DIR/<domain>/masks/.
# Set DATA_DIR, and replace the member with a segmenter of your classes.
SETTING: continual
MODEL:
  MEMBERS: [hf:nvidia/segformer-b0-finetuned-cityscapes-1024-1024]
CORRUPTION:
  DATASET: segmentation_folder
TEST:
  BATCH_SIZE: 1
OPTIM:
  LR: 1e-4
