# AP is the standard value for the literature's single model. docs/methods.md says how to set it for another.
_BASE_: base.yaml
MODEL:
  ADAPTATION: cotta
OPTIM:
  LR: 0.01
COTTA:
  RST: 0.001
  AP: 0.1
  LOSS: symmetric
