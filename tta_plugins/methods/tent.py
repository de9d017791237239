"""Tent: entropy minimisation (Wang et al., 2021, arXiv:2006.10726)."""

from torch import Tensor

from tta_plugins.methods.parts.losses import entropy
from tta_plugins.methods.parts.norm_tuning import NormTuning


class Tent(NormTuning):
    leaves_frozen_weights = True

    def loss(self, images: Tensor, logits: Tensor) -> Tensor:
        return entropy(logits).mean()

    def replayable(self, batch_size: int) -> bool:
        return True
