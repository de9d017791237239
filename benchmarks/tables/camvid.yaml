# Street scenes. The module camvid_nets must be on the path.
CFGS:
  - cfgs/segmentation_folder/source.yaml
  - cfgs/segmentation_folder/norm.yaml
  - {CFG: cfgs/segmentation_folder/norm_alpha.yaml, GRID: {BN.ALPHA: 0.35}}
  - cfgs/segmentation_folder/tent.yaml
  - cfgs/segmentation_folder/clesp_plus.yaml
GRID:
  SETTING: reset_each_shift
  MODEL.MEMBERS: [[{ARCH: "python:camvid_nets:ResNetFPN", CHECKPOINT: standin/camvid/resnet_fpn.pt}]]
  DATA_DIR: standin/camvid
  CORRUPTION.TYPE: [[day, dusk, noise, contrast]]
  TEST.NUM_WORKERS: 0
  SAVE_DIR: logs/reference/camvid
