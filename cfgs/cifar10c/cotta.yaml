# CoTTA. docs/reference/methods.md says how to set COTTA.AP for other members.
_BASE_: [base.yaml, ../methods/cotta.yaml]
