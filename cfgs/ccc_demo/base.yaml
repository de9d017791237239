# CCC's drift on the demo's digits. It needs no download, and its figures are not benchmark results.
_BASE_: ../demo/base.yaml
MODEL:
  MEMBERS: [demo:deep]
CORRUPTION:
  DATASET: ccc_demo
  NUM_EX: 1000
CCC:
  LEVEL: easy
  SPEED: 100
  PARTS: 6
  CELL_IMAGES: 100
