_BASE_: base.yaml
MODEL:
  ADAPTATION: rotta
OPTIM:
  METHOD: Adam
  LR: 1e-3
