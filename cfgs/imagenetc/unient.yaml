_BASE_: [base.yaml, ../methods/unient.yaml]
OPTIM:
  LR: 1e-3
  NESTEROV: False
