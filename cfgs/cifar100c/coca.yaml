# Its authors give no rate for CIFAR, so it has the one of Tent, EATA and ROID.
_BASE_: [base.yaml, ../methods/coca.yaml]
OPTIM:
  METHOD: Adam
  LR: 1e-3
