_BASE_: cfgs/demo/clesp.yaml
MODEL:
  MEMBERS: [{ARCH: "demo:narrow", CHECKPOINT: narrow.pt}, {ARCH: "demo:wide", CHECKPOINT: wide.pt}]
CORRUPTION: {DATASET: folder}
CLESP: {LOSS_SCALE: 5e-11, GUARD: 0.05}
