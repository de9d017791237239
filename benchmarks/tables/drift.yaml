# CCC's drift on CIFAR-10's test images: 300,800 images at the medium level, with resnet20.
CFGS:
  - cfgs/ccc_folder/source.yaml
  - cfgs/ccc_folder/clesp_plus.yaml
  - cfgs/ccc_folder/tent.yaml
  - cfgs/ccc_folder/eata.yaml
  - cfgs/ccc_folder/rdumb.yaml
  - cfgs/ccc_folder/roid.yaml
  - cfgs/ccc_folder/asr.yaml
GRID:
  MODEL.MEMBERS: cifar:resnet20
  MODEL.WEIGHTS_DIR: standin/members
  DATA_DIR: standin/clean
  CORRUPTION.NUM_EX: 30080
  CCC.HELD_OUT: 2000
  CCC.CELL_IMAGES: 128
  RNG_SEED: 43
  MIXED_PRECISION: True
  TEST.NUM_WORKERS: 0
  SAVE_DIR: logs/reference/drift
