# RDumb (Press et al., 2023): ETA, reset every 1,000 updates.
_BASE_: eta.yaml
DESC: rdumb
MODEL:
  RESET_AFTER_NUM_UPDATES: 1000
