DESC: ''
DESC_LATEX: ''
LOGGER: none
SETTING: continual
PEER: none
RNG_SEED: 1
DEVICE: auto
MIXED_PRECISION: false
DETERMINISM: false
SAVE_DIR: logs/reference/seeds
DATA_DIR: standin/data
CKPT_DIR: ./ckpt
CLEAN_DIR: standin/clean
MODEL:
  ADAPTATION: clesp_plus
  MEMBERS:
  - cifar:resnet20
  - cifar:shufflenetv2_x0_5
  ARCH: ''
  WEIGHTS: IMAGENET1K_V1
  USE_CLIP: false
  CKPT_PATH: ''
  WEIGHTS_DIR: standin/members
  COMBINE: mean_logit
  EPISODIC: false
  RESET_AFTER_NUM_UPDATES: 0
  ADD_VIEWS: false
  SAVE_ADAPTED: false
CLIP:
  PROMPT_MODE: custom
  PROMPT_TEMPLATE:
  - a photo of a {}.
  PROMPT_PATH: ''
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
  OFFSET: 0
  SUBSET: first
  ROUNDS: 1
  SHUFFLE_ORDER: false
  IMAGE_SIZE: 0
TEST:
  BATCH_SIZE: 200
  SHUFFLE: true
  DELTA_DIRICHLET: 0.0
  WINDOW_LENGTH: 1
  NUM_WORKERS: 4
  CLEAN_AFTER: false
  STREAM_SPEED: 0.0
  STREAM_COST: time
OPEN_SET:
  DATA_DIR: ''
  SHARE: 0.0
SOURCE:
  NUM_SAMPLES: 2000
  DOMAIN: ''
OPTIM:
  STEPS: 1
  METHOD: Adam
  LR: 0.002
  VIT_LR: 0.0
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
  CHUNK_SIZE: 0
CLESP_PLUS:
  TEACHER: paper
  LOSS: symmetric
  VIEWS: true
  DESPECKLE: true
  SHARPNESS: 30.0
  FLIP: true
  BALANCE: true
  AUGMENT: true
  PULL: 0.01
  WATCH_SKEW: true
  PRIOR: true
