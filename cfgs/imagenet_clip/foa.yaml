# On this folder's member, where ImageNet-C's file has a ViT of its own.
_BASE_: [base.yaml, ../methods/foa.yaml]
