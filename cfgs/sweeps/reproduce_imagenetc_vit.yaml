# What `reproduce imagenetc_vit` runs: Marsden and Döbler's continual ImageNet-C, and clesp_plus in the same setting.
CFGS:
  - ../imagenetc/source.yaml
  - ../imagenetc/norm.yaml
  - ../imagenetc/tent.yaml
  - ../imagenetc/eata.yaml
  - ../imagenetc/roid.yaml
  - ../imagenetc/clesp_plus.yaml
  - ../imagenetc/sar.yaml
  - ../imagenetc/lame.yaml
  - ../imagenetc/rotta.yaml
  - ../imagenetc/adacontrast.yaml
  - ../imagenetc/cotta.yaml
GRID:
  MODEL.MEMBERS: torchvision:vit_b_16:IMAGENET1K_V1
  RNG_SEED: [1, 2, 3, 4, 5]
  TEST.SHUFFLE: True
  SAVE_DIR: ./logs/reproduce/imagenetc_vit
  # They ran transformers with the ResNet's configs, and their rule for top layers matches no name in this model.
  OPTIM.VIT_LR: 0
  SAR.FREEZE_TOP_LAYERS: False
