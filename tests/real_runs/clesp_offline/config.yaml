DESC: clesp_offline
SETTING: offline
PEER: none
RNG_SEED: 1
DEVICE: auto
MIXED_PRECISION: false
DETERMINISM: false
SAVE_DIR: logs/reference/offline
DATA_DIR: standin/data
CKPT_DIR: ./ckpt
CLEAN_DIR: standin/clean
MODEL:
  ADAPTATION: clesp
  MEMBERS:
  - cifar:resnet20
  - cifar:mobilenetv2_x0_5
  - cifar:shufflenetv2_x0_5
  ARCH: ''
  WEIGHTS: IMAGENET1K_V1
  CKPT_PATH: ''
  WEIGHTS_DIR: standin/members
  COMBINE: vote
  EPISODIC: false
  RESET_AFTER_NUM_UPDATES: 0
  ADD_VIEWS: false
  SAVE_ADAPTED: true
CORRUPTION:
  DATASET: cifar10c
  TYPE:
  - motion_blur
  - gaussian_noise
  SEVERITY:
  - 5
  NUM_EX: -1
  SUBSET: first
  ROUNDS: 1
  SHUFFLE_ORDER: false
  IMAGE_SIZE: 0
TEST:
  BATCH_SIZE: 100
  SHUFFLE: false
  DELTA_DIRICHLET: 0.0
  WINDOW_LENGTH: 1
  NUM_WORKERS: 4
  CLEAN_AFTER: false
SOURCE:
  NUM_SAMPLES: 2000
OPTIM:
  STEPS: 1
  METHOD: Adam
  LR: 0.001
  BETA: 0.9
  MOMENTUM: 0.9
  DAMPENING: 0.0
  NESTEROV: true
  WD: 0.0
OFFLINE:
  EPOCHS: 3
  SPLIT:
  - 70.0
  - 20.0
  - 10.0
  STOP: accuracy
  PATIENCE: 2
  TOLERANCE: 0.0
  AGREEMENT: 0.95
  COLLAPSE: 0.95
  EVAL_BATCH_SIZE: 25
CUDNN:
  BENCHMARK: true
SPEED:
  CHANNELS_LAST: cpu
  KEEP_MEMORY: true
  CUDA_GRAPH: false
CLESP:
  TEACHER: paper
  LOSS: cross_entropy
  DETACH: true
  TIES: discard
  BN: frozen
  PARAMS: all_but_bn
  LOSS_SCALE: 1.0e-10
  GUARD: 0.0
