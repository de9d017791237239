# SigLIP on your own images, from the names of their class folders. Set DATA_DIR.
_BASE_: ../folder/base.yaml
MODEL:
  MEMBERS: [hf:google/siglip-base-patch16-224]
# The baselines' usual optimizer on ImageNet. A method's own file wins.
OPTIM:
  METHOD: SGD
  LR: 2.5e-4
