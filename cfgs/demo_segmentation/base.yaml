# A demo of segmentation that needs no download: frames of four digits. Its figures are not benchmark results.
SETTING: continual
MODEL:
  MEMBERS: [demo:deep_segmenter, demo:wide_segmenter]
CORRUPTION:
  DATASET: demo_segmentation
  SEVERITY: [5]
  NUM_EX: 60
TEST:
  BATCH_SIZE: 1
  KEEP_EXAMPLES: True  # these frames are nobody's own
SOURCE:
  NUM_SAMPLES: 100
OPTIM:
  LR: 1e-4
