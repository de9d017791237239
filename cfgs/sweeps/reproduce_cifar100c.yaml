# What `reproduce cifar100c` runs: Marsden and Döbler's continual CIFAR-100-C, and clesp_plus in the same setting.
CFGS:
  - ../cifar100c/source.yaml
  - ../cifar100c/norm.yaml
  - ../cifar100c/tent.yaml
  - ../cifar100c/eata.yaml
  - ../cifar100c/roid.yaml
  - ../cifar100c/clesp_plus.yaml
  - ../cifar100c/sar.yaml
  - ../cifar100c/lame.yaml
  - ../cifar100c/rotta.yaml
  - ../cifar100c/adacontrast.yaml
  - ../cifar100c/cotta.yaml
GRID:
  MODEL.MEMBERS: robustbench:Hendrycks2020AugMix_ResNeXt
  RNG_SEED: [1, 2, 3, 4, 5]
  TEST.SHUFFLE: True
  SAVE_DIR: ./logs/reproduce/cifar100c
