# The CLESP paper's protocol. Labelled validation images decide when to stop.
_BASE_: clesp.yaml
DESC: clesp_offline
SETTING: offline
TEST:
  BATCH_SIZE: 100
CLESP:
  GUARD: 0
OFFLINE:
  STOP: accuracy
