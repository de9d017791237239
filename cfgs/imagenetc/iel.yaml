# IEL, the earlier paper: one image per step, and no stopping rule.
_BASE_: base.yaml
DESC: iel
SETTING: offline
MODEL:
  ADAPTATION: clesp
CORRUPTION:
  NUM_EX: 7000
  SUBSET: balanced
  TYPE: [gaussian_noise, shot_noise, impulse_noise, defocus_blur, glass_blur, motion_blur, zoom_blur, snow, frost, fog,
         brightness, contrast, elastic_transform, pixelate, jpeg_compression,
         speckle_noise, gaussian_blur, spatter, saturate]
TEST:
  BATCH_SIZE: 1
OPTIM:
  METHOD: Adam
  LR: 1e-3
CLESP:
  LOSS_SCALE: 1e-10
  GUARD: 0
OFFLINE:
  EPOCHS: 5
  SPLIT: [90, 0, 10]
  STOP: none
  EVAL_BATCH_SIZE: 64
