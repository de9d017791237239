# CLESP+ teaches every member, offline. See docs/clesp_distil.md.
_BASE_: [base.yaml, ../methods/clesp_distil.yaml]
