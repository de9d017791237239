# SigLIP on your own images, from the names of their class folders. Set DATA_DIR.
_BASE_: ../folder/base.yaml
MODEL:
  MEMBERS: [hf:google/siglip-base-patch16-224]
# As Marsden and Döbler train CLIP's norm layers. A method's own file wins.
OPTIM:
  METHOD: SGD
  LR: 2.5e-4
