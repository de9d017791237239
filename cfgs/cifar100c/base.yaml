# CIFAR-100-C with the CLESP paper's five members. Unless a method's file says otherwise: Adam at 1e-3.
SETTING: continual
MODEL:
  MEMBERS:
    - cifar:resnet20
    - cifar:vgg11_bn
    - cifar:mobilenetv2_x0_5
    - cifar:shufflenetv2_x0_5
    - cifar:repvgg_a0
CORRUPTION:
  DATASET: cifar100c
  SEVERITY: [5]
TEST:
  BATCH_SIZE: 200
CLESP_PLUS:
  PASSES: 3  # about as much work as its control, ROID with views, does
  SHARPNESS: 15  # with passes to spare, the weaker candidates are worth hearing
  FLIP: True  # a mirror changes none of these classes
