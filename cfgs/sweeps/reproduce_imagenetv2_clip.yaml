# What `reproduce imagenetv2_clip` runs. Each row has its paper's prompts. vte is tda without its caches.
CFGS:
  - ../imagenet_clip/source.yaml
  - {CFG: ../imagenet_clip/source.yaml, GRID: {DESC: source_ensemble, CLIP.PROMPT_MODE: ensemble}}
  - ../imagenet_clip/tpt.yaml
  - ../imagenet_clip/zero.yaml
  - {CFG: ../imagenet_clip/zero.yaml, GRID: {DESC: zero_ensemble, CLIP.PROMPT_MODE: seven}}
  - {CFG: ../imagenet_clip/vte.yaml, GRID: {CLIP.PROMPT_MODE: seven}}
  - CFG: ../imagenet_clip/tda.yaml
    GRID: {CLIP.PROMPT_MODE: seven, TEST.N_AUGMENTATIONS: 64, TDA.ALPHA: 1, TDA.BETA: 8}
  - ../imagenet_clip/stata.yaml
  - ../imagenet_clip/clesp_plus.yaml
GRID:
  CORRUPTION.DATASET: imagenetv2
  RNG_SEED: [1, 2, 3]
  SAVE_DIR: ./logs/reproduce/imagenetv2_clip
