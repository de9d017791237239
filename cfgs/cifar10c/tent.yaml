# Tent. docs/reference/methods.md lists the baselines.
_BASE_: [base.yaml, ../methods/tent.yaml]
