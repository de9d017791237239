"""Tent: entropy minimisation (Wang et al., 2021, arXiv:2006.10726)."""

from torch import Tensor

from tta_plugins.core.losses import entropy
from tta_plugins.core.model_method import NormTuning
from tta_plugins.declarations import register


@register("tent", "Tent")
class Tent(NormTuning):
    """Minimises the entropy of the predictions, by one step on the norm layers per batch (Wang et al., 2021).

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
    """

    segments = True

    def loss(self, images: Tensor, logits: Tensor) -> Tensor:
        return entropy(logits).mean()
