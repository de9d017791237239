_BASE_: base.yaml
MODEL:
  ADAPTATION: sar
OPTIM:
  METHOD: SGD
  LR: 1e-3
