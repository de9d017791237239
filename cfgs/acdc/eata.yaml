# ACDC has no clean images, so this is ETA.
_BASE_: [base.yaml, ../methods/eta.yaml]
