# SigLIP on your own images, from the names of their class folders. Set DATA_DIR.
# The baselines get ImageNet's hyperparameters.
_BASE_: [../imagenetc/base.yaml, ../folder/base.yaml]
MODEL:
  MEMBERS: [hf:google/siglip-base-patch16-224]
CORRUPTION:
  SEVERITY: [5, 4, 3, 2, 1]
  NUM_EX: -1
CLESP_PLUS:
  PASSES: 1.25
  SHARPNESS: 30
  FLIP: False
