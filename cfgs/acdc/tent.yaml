# The ACDC literature's "Tent", which is not entropy: it learns its own hard labels, with the stored statistics.
# For Tent itself, add MODEL.ADAPTATION tent.
_BASE_: [base.yaml, ../methods/tent_acdc.yaml]
