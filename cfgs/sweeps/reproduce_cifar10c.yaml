# What `reproduce cifar10c` runs: Marsden and Döbler's continual CIFAR-10-C, and clesp_plus in the same setting.
CFGS:
  - ../cifar10c/source.yaml
  - ../cifar10c/norm.yaml
  - ../cifar10c/tent.yaml
  - ../cifar10c/eata.yaml
  - ../cifar10c/roid.yaml
  - ../cifar10c/clesp_plus.yaml
  - ../cifar10c/sar.yaml
  - ../cifar10c/lame.yaml
  - ../cifar10c/rotta.yaml
  - ../cifar10c/adacontrast.yaml
  - ../cifar10c/cotta.yaml
GRID:
  MODEL.MEMBERS: robustbench:Standard
  RNG_SEED: [1, 2, 3, 4, 5]
  TEST.SHUFFLE: True
  SAVE_DIR: ./logs/reproduce/cifar10c
