# The rate that FOA's and SPA's papers give Tent on this model.
_BASE_: [base.yaml, ../methods/tent.yaml]
OPTIM:
  LR: 1e-3
