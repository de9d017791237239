_BASE_: [base.yaml, ../methods/reservoir.yaml]
RESERVOIR:
  STYLE_WEIGHTS: random  # so that nothing is downloaded
SOURCE:
  NUM_SAMPLES: 900
