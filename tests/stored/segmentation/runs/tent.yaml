_BASE_: cfgs/segmentation_folder/tent.yaml
DATA_DIR: frames
MODEL:
  MEMBERS: python:segmenter:build
