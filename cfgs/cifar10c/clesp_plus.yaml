# CLESP+. docs/reference/keys.md has its keys.
_BASE_: [base.yaml, ../methods/clesp_plus.yaml]
