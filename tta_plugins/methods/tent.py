"""Tent: entropy minimisation (Wang et al., 2021, arXiv:2006.10726)."""

from torch import Tensor

from tta_plugins.core.losses import entropy
from tta_plugins.core.method import NormTuning
from tta_plugins.declarations import register


@register("tent", "Tent")
class Tent(NormTuning):
    segments = True

    def loss(self, images: Tensor, logits: Tensor) -> Tensor:
        return entropy(logits).mean()
