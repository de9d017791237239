# EATA. docs/methods.md has its keys.
_BASE_: [base.yaml, ../methods/eata.yaml]
