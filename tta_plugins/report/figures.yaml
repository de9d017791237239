# Errors in % from the literature, copied and not measured by us. Corruptions are continual, at severity 5, in order.
# A row has `errors`, by corruption, only where some source gives them for the very run that has its mean.
sources:
  benchmark: Marsden and Döbler, github.com/mariodoebler/test-time-adaptation, classification/benchmark.md at 8b2ed63
  tent: Wang et al. (2021), github.com/DequanWang/tent, README.md
  reprint: '"Diffusion-calibrated continual test-time adaptation" (AAAI 2026), Tables 1 to 3, which reprint earlier rows'
  zero: Farina et al. (2024), github.com/FarinaMatteo/zero, docs/static/images/nds.png, as 100 less the accuracy
  tda: Karmanov et al. (2024), as the SURE paper reprints it, and as 100 less the accuracy
  tutorial: Marsden and Döbler, github.com/mariodoebler/test-time-adaptation, classification/tutorials/tutorial_clip.md
  cotta: Wang et al. (2022), arXiv:2203.13591, as MoASE (arXiv:2405.16486, Table 5) reprints it for three rounds
  reservoir: Vray et al. (2025), arXiv:2505.14511, Table 1 and its appendix
  notes: a third party's notes on arXiv:2203.13591, for ten rounds, which we have not checked

# Tolerances are in points. Tent, and EATA on CIFAR-100-C, get 2, since published runs of them differ by nearly that.
settings:
  cifar10c:
    dataset: cifar10c
    members: [robustbench:Standard]
    weights: RobustBench's WRN-28-10 (Standard), from Google Drive
    rows:
      source:
        mean: 43.5
        tolerance: 0.15
        errors: [72.3, 65.7, 72.9, 46.9, 54.3, 34.8, 42.0, 25.1, 41.3, 26.0, 9.3, 46.7, 26.6, 58.5, 30.3]
        sources: [benchmark, tent]
      norm:
        mean: 20.4
        tolerance: 0.3
        errors: [28.1, 26.1, 36.3, 12.8, 35.3, 14.2, 12.1, 17.3, 17.4, 15.3, 8.4, 12.6, 23.8, 19.7, 27.3]
        sources: [benchmark, tent]
      tent: {mean: 20.0, tolerance: 2.0}
      eata: {mean: 17.9}
      sar: {mean: 20.4}
      cotta:
        mean: 16.5
        errors: [24.6, 21.9, 26.5, 11.9, 27.8, 12.4, 10.6, 15.2, 14.4, 12.8, 7.4, 11.1, 18.7, 13.6, 17.8]
        sources: [benchmark, reprint]
      rotta: {mean: 19.3}
      adacontrast: {mean: 18.5}
      lame: {mean: 64.3}
      roid:
        mean: 16.2
        errors: [23.7, 18.7, 26.4, 11.5, 28.1, 12.4, 10.1, 14.7, 14.3, 12.0, 7.5, 9.3, 19.8, 14.5, 20.3]
        sources: [benchmark, reprint]

  cifar100c:
    dataset: cifar100c
    members: [robustbench:Hendrycks2020AugMix_ResNeXt]
    weights: RobustBench's ResNeXt-29 (Hendrycks2020AugMix_ResNeXt), from Google Drive
    rows:
      source:
        mean: 46.4
        tolerance: 0.15
        errors: [73.0, 68.0, 39.4, 29.3, 54.1, 30.8, 28.8, 39.5, 45.8, 50.3, 29.5, 55.1, 37.2, 74.7, 41.2]
        sources: [benchmark, reprint]
      norm:
        mean: 35.4
        tolerance: 0.3
        errors: [42.1, 40.7, 42.7, 27.6, 41.9, 29.7, 27.9, 34.9, 35.0, 41.5, 26.5, 30.3, 35.7, 32.9, 41.2]
        sources: [benchmark, reprint]
      tent: {mean: 62.2, tolerance: 2.0}
      eata: {mean: 32.2, tolerance: 2.0}
      sar: {mean: 32.0}
      cotta: {mean: 32.8}
      rotta: {mean: 34.8}
      adacontrast: {mean: 33.5}
      lame: {mean: 98.5}
      roid:
        mean: 29.3
        errors: [36.5, 31.9, 33.2, 24.9, 34.9, 26.8, 24.3, 28.9, 28.5, 31.1, 22.8, 24.2, 30.7, 26.5, 34.4]
        sources: [benchmark, reprint]

  imagenetc:
    dataset: imagenetc
    members: [torchvision:resnet50:IMAGENET1K_V1, timm:resnet50.tv_in1k]  # the same weights
    weights: torchvision's ResNet-50 (V1), from download.pytorch.org
    rows:
      source:
        mean: 82.0
        tolerance: 0.15
        errors: [97.8, 97.1, 98.2, 81.7, 89.8, 85.2, 78.0, 83.5, 77.0, 75.9, 41.3, 94.5, 82.5, 79.3, 68.5]
        sources: [benchmark, reprint]
      norm: {mean: 68.6, tolerance: 0.3}
      tent: {mean: 62.6, tolerance: 2.0}
      eata: {mean: 58.0, departure: &fisher "its clean images are from the validation set, not the training set"}
      sar: {mean: 61.9}
      cotta:
        mean: 63.1
        errors: [84.5, 82.0, 80.4, 81.8, 79.5, 69.2, 58.8, 60.8, 61.1, 48.5, 36.5, 67.5, 47.8, 41.8, 45.9]
        sources: [benchmark, reprint]
      rotta: {mean: 67.3}
      adacontrast: {mean: 65.5}
      lame: {mean: 93.5}
      roid:
        mean: 54.5
        errors: [71.7, 62.2, 62.2, 69.6, 66.5, 57.1, 49.3, 52.3, 57.4, 43.5, 33.4, 59.1, 45.4, 41.8, 46.2]
        sources: [benchmark, reprint]

  imagenetc_vit:
    dataset: imagenetc
    members: [torchvision:vit_b_16:IMAGENET1K_V1]
    weights: torchvision's ViT-B/16 (V1), from download.pytorch.org
    rows:
      source: {mean: 60.2, tolerance: 0.15}
      norm: {mean: 60.2, tolerance: 0.3}
      tent: {mean: 54.5, tolerance: 2.0}
      eata: {mean: 49.8, departure: *fisher}
      sar: {mean: 51.7}
      cotta: {mean: 77.0}
      rotta: {mean: 58.3}
      adacontrast: {mean: 57.0}
      lame: {mean: 79.9}
      roid: {mean: 45.0}

  imagenetc_swin:
    dataset: imagenetc
    members: [torchvision:swin_b:IMAGENET1K_V1]
    weights: torchvision's Swin-B (V1), from download.pytorch.org
    rows:
      source: {mean: 64.0, tolerance: 0.15}
      norm: {mean: 64.0, tolerance: 0.3}
      tent: {mean: 64.0, tolerance: 2.0}
      eata: {mean: 52.8, departure: *fisher}
      sar: {mean: 63.7}
      cotta: {mean: 59.3}
      rotta: {mean: 62.7}
      adacontrast: {mean: 58.1}
      lame: {mean: 84.8}
      roid: {mean: 47.0}

  imageneta_clip:
    dataset: imageneta
    members: ["open_clip:ViT-B-16:openai", "hf:openai/clip-vit-base-patch16"]
    weights: OpenAI's CLIP ViT-B/16, from Hugging Face through OpenCLIP
    first: [source]
    rows:
      source: {mean: 52.13, tolerance: 0.3, sources: [zero]}
      source_ensemble: {mean: 50.11, tolerance: 0.3, sources: [zero]}
      tpt: {mean: 45.23, sources: [zero]}
      zero: {mean: 40.39, sources: [zero]}
      zero_ensemble: {mean: 37.25, sources: [zero]}
      tda: {mean: 39.89, sources: [tda], departure: its authors' views also go through AugMix}

  imagenetv2_clip:
    dataset: imagenetv2
    members: ["open_clip:ViT-B-16:openai", "hf:openai/clip-vit-base-patch16"]
    weights: OpenAI's CLIP ViT-B/16, from Hugging Face through OpenCLIP
    first: [source]
    rows:
      source: {mean: 39.14, tolerance: 0.3, sources: [zero]}
      source_ensemble: {mean: 38.12, tolerance: 0.3, sources: [zero]}
      tpt: {mean: 36.55, sources: [zero]}
      zero: {mean: 35.84, sources: [zero]}
      zero_ensemble: {mean: 34.77, sources: [zero]}
      tda: {mean: 35.33, sources: [tda], departure: its authors' views also go through AugMix}

  imagenetr_clip:
    dataset: imagenetr
    members: ["open_clip:ViT-B-16:openai", "hf:openai/clip-vit-base-patch16"]
    weights: OpenAI's CLIP ViT-B/16, from Hugging Face through OpenCLIP
    first: [source]
    rows:
      source: {mean: 26.02, tolerance: 0.3, sources: [zero]}
      source_ensemble: {mean: 22.35, tolerance: 0.3, sources: [zero]}
      tpt: {mean: 22.94, sources: [zero]}
      zero: {mean: 22.78, sources: [zero]}
      zero_ensemble: {mean: 19.25, sources: [zero]}
      tda: {mean: 19.76, sources: [tda], departure: its authors' views also go through AugMix}
      vte: {mean: 19.6, sources: [tutorial]}

  imagenetsketch_clip:
    dataset: imagenetsketch
    members: ["open_clip:ViT-B-16:openai", "hf:openai/clip-vit-base-patch16"]
    weights: OpenAI's CLIP ViT-B/16, from Hugging Face through OpenCLIP
    first: [source]
    rows:
      source: {mean: 53.91, tolerance: 0.3, sources: [zero]}
      source_ensemble: {mean: 51.76, tolerance: 0.3, sources: [zero]}
      tpt: {mean: 52.06, sources: [zero]}
      zero: {mean: 51.60, sources: [zero]}
      zero_ensemble: {mean: 49.41, sources: [zero]}
      tda: {mean: 49.46, sources: [tda], departure: its authors' views also go through AugMix}
  acdc:  # mIoU in %
    dataset: acdc
    members: ["hf:nvidia/segformer-b5-finetuned-cityscapes-1024-1024"]
    weights: SegFormer-B5 for Cityscapes, from Hugging Face
    first: [source]
    note: >-
      This setting has run on mock files only, never on ACDC or with these weights. The LayerNorms of transformers'
      SegFormer have an epsilon of 1e-5, where the original's blocks have 1e-6.
    rows:
      source: {mean: 56.7, tolerance: 0.3, errors: [69.1, 40.3, 59.7, 57.8], sources: [cotta]}
      norm: {mean: 52.0, sources: [notes]}
      tent_acdc: {mean: 52.3, tolerance: 2.0, sources: [notes], departure: the frames come in name order}
      cotta: {mean: 58.6, sources: [cotta], departure: "large views are not cut into windows, and the frames come in name order"}

  cifar10c_csc:
    dataset: cifar10c
    members: [robustbench:Standard]
    weights: RobustBench's WRN-28-10 (Standard), from Google Drive
    first: [source]
    instead: {rounds: 20}
    last_round_only: true
    note: The figures are of round 20. Here every round has the first one's shuffle, and the paper shuffles anew.
    rows:
      source: {mean: 43.5, tolerance: 0.2, sources: [reservoir]}
      tent: {mean: 87.8, tolerance: 5.0, sources: [reservoir]}
      eata: {mean: 17.8, sources: [reservoir]}
      rdumb: {mean: 18.4, sources: [reservoir]}
      roid: {mean: 17.7, sources: [reservoir]}
      petta: {mean: 17.2, sources: [reservoir]}
      reservoir: {mean: 16.4, sources: [reservoir]}

  cifar100c_csc:
    dataset: cifar100c
    members: [robustbench:Hendrycks2020AugMix_ResNeXt]
    weights: RobustBench's ResNeXt-29 (Hendrycks2020AugMix_ResNeXt), from Google Drive
    first: [source]
    instead: {rounds: 20}
    last_round_only: true
    note: The figures are of round 20. Here every round has the first one's shuffle, and the paper shuffles anew.
    rows:
      source: {mean: 46.5, tolerance: 0.2, sources: [reservoir]}
      tent: {mean: 99.0, tolerance: 5.0, sources: [reservoir]}
      eata: {mean: 30.5, sources: [reservoir]}
      rdumb: {mean: 32.9, sources: [reservoir]}
      roid: {mean: 29.3, sources: [reservoir]}
      petta: {mean: 32.9, sources: [reservoir]}
      reservoir: {mean: 28.4, sources: [reservoir]}

  imagenetc_csc:
    dataset: imagenetc
    members: [torchvision:resnet50:IMAGENET1K_V1]
    weights: torchvision's ResNet-50 (V1), from download.pytorch.org
    first: [source]
    instead: {rounds: 20}
    last_round_only: true
    note: The figures are of round 20. Here every round has the first one's shuffle, and the paper shuffles anew.
    rows:
      source: {mean: 82.0, tolerance: 0.2, sources: [reservoir]}
      tent: {mean: 99.5, tolerance: 5.0, sources: [reservoir]}
      eata: {mean: 55.9, sources: [reservoir]}
      rdumb: {mean: 56.8, sources: [reservoir]}
      roid: {mean: 55.5, sources: [reservoir]}
      petta: {mean: 60.1, sources: [reservoir]}
      reservoir: {mean: 51.0, sources: [reservoir]}

  ccc:
    dataset: ccc
    members: [torchvision:resnet50:IMAGENET1K_V1]
    weights: torchvision's ResNet-50 (V1), from download.pytorch.org
    first: [source]
    track: ccc-medium-1000
    instead: {image count: [64000], "drift's parts": 80}
    note: >-
      The first 80,000 batches at seed 44. A seed fixes the corruptions as in the authors' code, and not the images.
      This setting has run on mock files only.
    rows:
      source: {mean: 83.2, tolerance: 0.7, sources: [reservoir]}
      tent: {mean: 98.3, tolerance: 5.0, sources: [reservoir]}
      eata: {mean: 59.5, sources: [reservoir]}
      rdumb: {mean: 59.8, sources: [reservoir]}
      roid: {mean: 58.8, sources: [reservoir]}
      petta: {mean: 63.6, sources: [reservoir]}
      reservoir: {mean: 58.4, sources: [reservoir]}
