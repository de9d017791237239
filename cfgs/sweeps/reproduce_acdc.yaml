# What `reproduce acdc` runs: the table of CoTTA's paper, and clesp_plus in the same setting.
CFGS:
  - ../acdc/source.yaml
  - ../acdc/norm.yaml
  - ../acdc/tent.yaml
  - ../acdc/clesp_plus.yaml
  - ../acdc/cotta.yaml
GRID:
  SAVE_DIR: ./logs/reproduce/acdc
