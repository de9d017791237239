# CoTTA. docs/methods.md has its keys, and how to set COTTA.AP for other members.
_BASE_: [base.yaml, ../methods/cotta.yaml]
