# The nine runs of one level of CCC. Its score is their mean. For another level, add CCC.LEVEL easy or hard.
CFGS:
  - ../ccc/source.yaml
  - ../ccc/rdumb.yaml
  - ../ccc/asr.yaml
  - ../ccc/clesp_plus.yaml
GRID:
  CCC.SPEED: [1000, 2000, 5000]
  RNG_SEED: [43, 44, 45]
  SAVE_DIR: ./logs/ccc
