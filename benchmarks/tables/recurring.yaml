# Corruptions that come and go at random, for three rounds, with resnet20.
CFGS:
  - cfgs/cifar10c/source.yaml
  - cfgs/cifar10c/norm.yaml
  - cfgs/cifar10c/tent.yaml
  - cfgs/cifar10c/eata.yaml
  - cfgs/cifar10c/roid.yaml
  - cfgs/cifar10c/asr.yaml
  - {CFG: cfgs/cifar10c/petta.yaml, GRID: {SOURCE.NUM_SAMPLES: 5000}}
  - {CFG: cfgs/cifar10c/reservoir.yaml, GRID: {RESERVOIR.STYLE_WEIGHTS: random}}
  - {CFG: cfgs/cifar10c/reservoir.yaml, GRID: {DESC: ReservoirTTA with a weak penalty, RESERVOIR.STYLE_WEIGHTS: random, EATA.FISHER_ALPHA: 1}}
  - {CFG: cfgs/cifar10c/clesp_plus.yaml, GRID: {CLESP_PLUS.PASSES: 1.25, CLESP_PLUS.SHARPNESS: 30, CLESP_PLUS.FLIP: False}}
GRID:
  SETTING: recurring
  CORRUPTION.NUM_EX: 1024
  CORRUPTION.ROUNDS: 3
  TEST.BATCH_SIZE: 64
  MODEL.MEMBERS: cifar:resnet20
  MODEL.WEIGHTS_DIR: standin/members
  DATA_DIR: standin/data
  CLEAN_DIR: standin/clean
  MIXED_PRECISION: True
  SAVE_DIR: logs/reference/recurring
