# EATA. docs/reference/keys.md has its keys.
_BASE_: [base.yaml, ../methods/eata.yaml]
