# With the threshold of its authors' code for ACDC.
_BASE_: [base.yaml, ../methods/cotta.yaml]
COTTA:
  AP: 0.69
