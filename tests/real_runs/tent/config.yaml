DESC: ''
SETTING: continual
PEER: none
RNG_SEED: 1
DEVICE: auto
MIXED_PRECISION: false
DETERMINISM: false
SAVE_DIR: logs/reference/baselines
DATA_DIR: standin/data
CKPT_DIR: ./ckpt
CLEAN_DIR: standin/clean
MODEL:
  ADAPTATION: tent
  MEMBERS:
  - cifar:resnet20
  ARCH: ''
  WEIGHTS: IMAGENET1K_V1
  CKPT_PATH: ''
  WEIGHTS_DIR: standin/members
  COMBINE: mean_logit
  EPISODIC: false
  RESET_AFTER_NUM_UPDATES: 0
  ADD_VIEWS: false
  SAVE_ADAPTED: false
CORRUPTION:
  DATASET: cifar10c
  TYPE:
  - gaussian_noise
  - shot_noise
  - impulse_noise
  - defocus_blur
  - glass_blur
  - motion_blur
  - zoom_blur
  - snow
  - frost
  - fog
  - brightness
  - contrast
  - elastic_transform
  - pixelate
  - jpeg_compression
  SEVERITY:
  - 5
  NUM_EX: 1000
  SUBSET: first
  ROUNDS: 1
  SHUFFLE_ORDER: false
  IMAGE_SIZE: 0
TEST:
  BATCH_SIZE: 200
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
CUDNN:
  BENCHMARK: true
SPEED:
  CHANNELS_LAST: cpu
  KEEP_MEMORY: true
  CUDA_GRAPH: false
