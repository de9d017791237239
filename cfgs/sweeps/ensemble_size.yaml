# From two members to five. Each size gets a table of its own.
CFGS:
  - ../cifar10c/source.yaml
  - ../cifar10c/norm.yaml
  - ../cifar10c/eata.yaml
  - ../cifar10c/clesp.yaml
  - ../cifar10c/clesp_plus.yaml
GRID:
  MODEL.MEMBERS:
    - [cifar:resnet20, cifar:mobilenetv2_x0_5]
    - [cifar:resnet20, cifar:mobilenetv2_x0_5, cifar:shufflenetv2_x0_5]
    - [cifar:resnet20, cifar:mobilenetv2_x0_5, cifar:shufflenetv2_x0_5, cifar:vgg11_bn]
    - [cifar:resnet20, cifar:mobilenetv2_x0_5, cifar:shufflenetv2_x0_5, cifar:vgg11_bn, cifar:repvgg_a0]
  SAVE_DIR: ./logs/ensemble_size
