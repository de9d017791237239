# The papers' offline protocol, in which clesp_plus teaches every member. It uses no labels, and the last epoch stands.
SETTING: offline
TEST:
  BATCH_SIZE: 64
OFFLINE:
  SPLIT: [90, 0, 10]
