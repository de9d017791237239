# OpenAI's CLIP ViT-B/16 on ImageNet-R. For another shift, set CORRUPTION.DATASET.
_BASE_: ../imagenetr/base.yaml
MODEL:
  MEMBERS: ["open_clip:ViT-B-16:openai"]
TEST:
  SHUFFLE: True
