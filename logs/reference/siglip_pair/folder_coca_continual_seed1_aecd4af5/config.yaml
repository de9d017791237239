DESC: ''
SETTING: continual
PEER: none
RNG_SEED: 1
DEVICE: auto
MIXED_PRECISION: false
DETERMINISM: false
SAVE_DIR: logs/reference/siglip_pair
DATA_DIR: standin/PACS
CKPT_DIR: ./ckpt
CLEAN_DIR: ''
MODEL:
  ADAPTATION: coca
  MEMBERS:
  - hf:google/siglip-base-patch16-224
  - ARCH: timm:resnet18
    CHECKPOINT: standin/pacs_members/resnet18.pt
  ARCH: ''
  WEIGHTS: IMAGENET1K_V1
  USE_CLIP: false
  CKPT_PATH: ''
  WEIGHTS_DIR: ''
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
  DATASET: folder
  TYPE:
  - art_painting
  - cartoon
  - sketch
  SEVERITY:
  - 5
  NUM_EX: 64
  OFFSET: 0
  SUBSET: random
  ROUNDS: 1
  SHUFFLE_ORDER: false
  IMAGE_SIZE: 128
TEST:
  BATCH_SIZE: 32
  SHUFFLE: true
  DELTA_DIRICHLET: 0.0
  WINDOW_LENGTH: 1
  NUM_WORKERS: 0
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
  METHOD: SGD
  LR: 0.00025
  VIT_LR: 0.001
  BETA: 0.9
  MOMENTUM: 0.9
  DAMPENING: 0.0
  NESTEROV: false
  WD: 0.0
CUDNN:
  BENCHMARK: true
SPEED:
  CHANNELS_LAST: cpu
  KEEP_MEMORY: true
  CUDA_GRAPH: false
  CHUNK_SIZE: 0
EATA:
  MARGIN_E0: 0.4
