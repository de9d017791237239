# ImageNet-C with the ViT-B of FOA's and SPA's papers. SAR's is the older timm:vit_base_patch16_224.augreg_in21k_ft_in1k,
# and Marsden and Döbler's is torchvision:vit_b_16:IMAGENET1K_V1.
_BASE_: ../imagenetc/base.yaml
MODEL:
  MEMBERS: [timm:vit_base_patch16_224.augreg2_in21k_ft_in1k]
