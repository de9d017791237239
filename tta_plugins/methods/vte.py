"""VTE and ZERO, which answer from an image's most confident crops, and learn nothing."""

import torch
from torch import Tensor

from tta_plugins.core.features import CropMethod, by_confidence
from tta_plugins.declarations import option, register


@register("vte", "VTE", revision=2)
class VTE(CropMethod):
    """Answers from the mean feature of an image's most confident crops (Döbler et al., 2024).

    Args:
        model: A classifier with a linear head, or a zero-shot member.
        views: Of each image: the plain one, and random crops.
        selection: The fraction of the views that count, from the most confident.
    """

    def answer(self, logits: Tensor) -> Tensor:
        """From those of one image's views. The head is linear, so the mean logits are those of the mean feature."""
        return logits[by_confidence(logits, self.selection)[0]].mean(0)

    def adapt(self, images: Tensor) -> Tensor:
        return torch.stack([self.answer(self.embed_views(image)[1]) for image in images])


@register("zero", "ZERO", revision=2)
class ZERO(VTE):
    """Answers by the vote of an image's most confident crops (Farina et al., 2024).

    Its logits are the logarithms of the votes.

    Args:
        model: A classifier with a linear head, or a zero-shot member.
        views: Of each image: the plain one, and random crops.
        selection: The fraction of the views that count, from the most confident.
    """

    selection = option("ZERO.GAMMA", 0.3, above=0, high=1)

    def answer(self, logits: Tensor) -> Tensor:
        kept, others = by_confidence(logits, self.selection)
        votes = torch.bincount(logits[kept].argmax(1), minlength=logits.shape[1]).float()
        tied = votes == votes.max()
        if tied.sum() > 1:  # the next view that votes for one of them decides, or else the mean logit
            later = logits[others].argmax(1)
            last_resort = logits[kept].mean(0).masked_fill(~tied, -torch.inf).argmax()
            votes[torch.cat([later[tied[later]], last_resort[None]])[0]] += 1
        return (votes + 1e-3).log()
