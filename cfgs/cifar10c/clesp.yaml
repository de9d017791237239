# CLESP as published, with a rollback that needs no labels. docs/reference/keys.md has its keys.
_BASE_: [base.yaml, ../methods/clesp.yaml]
