# CLESP+ teaches every member, offline. See docs/howto/distil.md.
_BASE_: [base.yaml, ../methods/clesp_distil.yaml]
