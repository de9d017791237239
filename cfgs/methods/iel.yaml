# IEL, the earlier paper: one image per step, and no stopping rule.
_BASE_: clesp.yaml
DESC: iel
SETTING: offline
TEST:
  BATCH_SIZE: 1
CLESP:
  GUARD: 0
OFFLINE:
  EPOCHS: 5
  SPLIT: [90, 0, 10]
