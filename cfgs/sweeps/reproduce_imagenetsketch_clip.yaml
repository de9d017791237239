# What `reproduce imagenetsketch_clip` runs. Each row has its paper's prompts. vte is tda without its caches.
CFGS:
  - ../imagenet_clip/source.yaml
  - {CFG: ../imagenet_clip/source.yaml, GRID: {DESC: source_ensemble, CLIP.PROMPT_MODE: ensemble}}
  - ../imagenet_clip/tpt.yaml
  - ../imagenet_clip/zero.yaml
  - {CFG: ../imagenet_clip/zero.yaml, GRID: {DESC: zero_ensemble, CLIP.PROMPT_MODE: seven}}
  - {CFG: ../imagenet_clip/vte.yaml, GRID: {CLIP.PROMPT_MODE: ensemble}}
  - CFG: ../imagenet_clip/tda.yaml
    GRID: {CLIP.PROMPT_MODE: ensemble, TEST.N_AUGMENTATIONS: 64, TDA.ALPHA: 2.363, TDA.BETA: 7.45}
  - ../imagenet_clip/stata.yaml
  - ../imagenet_clip/clesp_plus.yaml
GRID:
  CORRUPTION.DATASET: imagenetsketch
  RNG_SEED: [1, 2, 3]
  SAVE_DIR: ./logs/reproduce/imagenetsketch_clip
