# For `tune`: the same ten trials for each method, on the four held-out corruptions.
CFGS:
  - ../cifar10c/tent.yaml
  - ../cifar10c/eata.yaml
  - ../cifar10c/roid.yaml
  - ../cifar10c/coca.yaml
  - ../cifar10c/zerosiam.yaml
  - ../cifar10c/spa.yaml
  - ../cifar10c/clesp_plus.yaml
GRID:
  OPTIM.METHOD: [Adam, SGD]
  OPTIM.LR: [1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]
