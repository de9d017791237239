# No adaptation.
_BASE_: [base.yaml, ../methods/source.yaml]
