# CCC, generated from ImageNet's validation set in DATA_DIR/val: 100 parts of 75,000 images, with ResNet-50.
_BASE_: ../imagenetc/base.yaml
RNG_SEED: 43
MODEL:
  MEMBERS: [torchvision:resnet50:IMAGENET1K_V1]
CORRUPTION:
  DATASET: ccc
  NUM_EX: 75000
CCC:
  LEVEL: medium
  SPEED: 2000
  PARTS: 100
