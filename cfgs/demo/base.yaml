# A demo that needs no download: small networks on scikit-learn's digits. Its figures are not benchmark results.
SETTING: continual
MODEL:
  MEMBERS:
    - demo:deep
    - demo:wide
    - demo:narrow
CORRUPTION:
  DATASET: demo
  SEVERITY: [5]
TEST:
  BATCH_SIZE: 100
CLESP_PLUS:
  FLIP: True  # these members were trained on mirror images too
