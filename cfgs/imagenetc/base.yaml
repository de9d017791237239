# ImageNet-C with the CLESP paper's four members. ResNeXt-101 64x4d has only V1 weights;
# for the others, which the paper leaves open, V1 is the one that the adaptation literature uses.
SETTING: continual
MODEL:
  MEMBERS:
    - torchvision:resnext101_64x4d:IMAGENET1K_V1
    - torchvision:resnet152:IMAGENET1K_V1
    - torchvision:resnet101:IMAGENET1K_V1
    - torchvision:resnet50:IMAGENET1K_V1
CORRUPTION:
  DATASET: imagenetc
  SEVERITY: [5]
  NUM_EX: 5000  # RobustBench's list; -1 for all 50,000
TEST:
  BATCH_SIZE: 64
OPTIM:
  METHOD: SGD
  LR: 2.5e-4
CLESP_PLUS:
  PASSES: 3  # about as much work as its control, ROID with views, does
  SHARPNESS: 15  # with passes to spare, the weaker candidates are worth hearing
  FLIP: True  # a mirror changes none of these classes
