_BASE_: cfgs/segmentation_folder/clesp_plus.yaml
DATA_DIR: frames
MODEL:
  MEMBERS: python:segmenter:build
