_BASE_: base.yaml
MODEL:
  ADAPTATION: clesp
OPTIM:
  METHOD: Adam
  LR: 1e-3
CLESP:
  LOSS_SCALE: 1e-10
  GUARD: 0.99  # the rollback without labels, which is not in the paper; 0 switches it off
