_BASE_: [base.yaml, ../methods/petta.yaml]
OPTIM:
  METHOD: Adam
  LR: 1e-3
PETTA:
  LOSS: cross_entropy
