# What `reproduce ccc` runs: a long stream of the ReservoirTTA paper, and clesp_plus in the same setting.
CFGS:
  - ../ccc/source.yaml
  - ../ccc/tent.yaml
  - ../ccc/eata.yaml
  - ../ccc/rdumb.yaml
  - {CFG: ../ccc/roid.yaml, GRID: {ROID.USE_CONSISTENCY: False, ROID.USE_PRIOR_CORRECTION: False}}
  - ../ccc/petta.yaml
  - ../ccc/reservoir.yaml
  - ../ccc/clesp_plus.yaml
GRID:
  CCC.SPEED: 1000
  CCC.PARTS: 80
  CORRUPTION.NUM_EX: 64000
  RNG_SEED: 44
  SAVE_DIR: ./logs/reproduce/ccc
