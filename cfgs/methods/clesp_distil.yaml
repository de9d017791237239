# The papers' offline protocol, in which clesp_plus teaches every member. It uses no labels, and the last epoch stands.
SETTING: offline
MODEL:
  ADAPTATION: clesp_distil
TEST:
  BATCH_SIZE: 64
OPTIM:
  METHOD: Adam
  LR: 1e-3
OFFLINE:
  EPOCHS: 3
  SPLIT: [90, 0, 10]
  STOP: none
