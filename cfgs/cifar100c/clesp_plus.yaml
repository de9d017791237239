_BASE_: base.yaml
MODEL:
  ADAPTATION: clesp_plus
OPTIM:
  METHOD: Adam
  LR: 3e-3
