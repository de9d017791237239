"""Pseudo-labelling on the norm layers: hard (Lee, 2013), and robust (Rusak et al., 2022, arXiv:2104.12928)."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.model_method import NormTuning
from tta_plugins.core.norm import use_statistics
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim
from tta_plugins.declarations import option, register


@register("pl", "PL")
class PseudoLabel(NormTuning):
    """Trains the norm layers on the model's own predicted classes (Lee, 2013).

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
        threshold: The least confidence to learn from.
    """

    threshold = option("PL.THRESHOLD", 0.0, low=0, high=1)
    segments = True

    def loss(self, images: Tensor, logits: Tensor) -> Tensor | None:
        confident = logits[logits.softmax(1).amax(1) >= self.threshold]
        return F.cross_entropy(confident, confident.argmax(1)) if len(confident) else None


@register("tent_acdc", "Tent (as on ACDC)", revision=2)
class FrozenPseudoLabel(PseudoLabel):
    """What papers on ACDC call Tent, after CoTTA's code: hard pseudo-labels, with the stored statistics.

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
        threshold: The least confidence to learn from.
    """

    least_images = 1
    learns_at_file_size = True

    def __init__(self, model: nn.Module, optim: Optim = DATA_SETS_OPTIM, **options: Any) -> None:
        super().__init__(model, optim, **options)
        use_statistics(model, None)


@register("rpl", "RPL")
class RPL(NormTuning):
    """Trains the norm layers on pseudo-labels, by the generalised cross-entropy (Rusak et al., 2022).

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
        q: Its exponent. Near 0 it is the cross-entropy, and at 1 the absolute error.
    """

    q = option("RPL.Q", 0.8, above=0, high=1)

    def loss(self, images: Tensor, logits: Tensor) -> Tensor:
        confidence = logits.softmax(1).max(1).values
        return ((1 - confidence**self.q) / self.q).mean()
