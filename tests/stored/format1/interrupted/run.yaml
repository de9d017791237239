MODEL:
  ADAPTATION: clesp_plus
  MEMBERS:
    - {ARCH: "python:helpers:network", CHECKPOINT: member0.pt}
    - {ARCH: "python:helpers:network", CHECKPOINT: member1.pt}
CORRUPTION: {DATASET: cifar10c, TYPE: [snow, fog], SEVERITY: [5], NUM_EX: 64}
TEST: {BATCH_SIZE: 64}
