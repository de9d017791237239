# CLESP+. docs/clesp_plus.md has its keys.
_BASE_: [base.yaml, ../methods/clesp_plus.yaml]
