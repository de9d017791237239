_BASE_: base.yaml
MODEL:
  ADAPTATION: rpl
OPTIM:
  LR: 5e-4
