_BASE_: [base.yaml, ../methods/reservoir.yaml]
EATA:
  D_MARGIN: 0.05
