# The table of the segmentation demo. It needs no download.
CFGS:
  - ../demo_segmentation/source.yaml
  - ../demo_segmentation/norm.yaml
  - ../demo_segmentation/norm_alpha.yaml
  - ../demo_segmentation/tent.yaml
  - ../demo_segmentation/eata.yaml
  - ../demo_segmentation/cotta.yaml
  - ../demo_segmentation/clesp.yaml
  - ../demo_segmentation/clesp_plus.yaml
GRID:
  SAVE_DIR: ./logs/demo_segmentation
