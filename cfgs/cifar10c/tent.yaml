# Tent. docs/methods.md has the baselines and their keys.
_BASE_: [base.yaml, ../methods/tent.yaml]
