"""ZERO: a vote among an image's most confident crops (Farina et al., 2024, arXiv:2405.18330)."""

import torch
from torch import Tensor, nn

from tta_plugins.methods.parts.crops import by_confidence
from tta_plugins.methods.parts.shared_options import VIEWS
from tta_plugins.methods.vte import VTE
from tta_plugins.options import Option


class ZERO(VTE):
    """Its logits are the logarithms of the votes."""

    options = {"views": VIEWS, "selection": Option("ZERO.GAMMA", above=0, high=1)}
    leaves_frozen_weights = True

    def __init__(self, model: nn.Module, views: int = 64, selection: float = 0.3) -> None:
        super().__init__(model, views, selection)

    def answer(self, logits: Tensor) -> Tensor:
        kept, others = by_confidence(logits, self.selection)
        votes = torch.bincount(logits[kept].argmax(1), minlength=logits.shape[1]).float()
        tied = votes == votes.max()
        if tied.sum() > 1:  # the next view that votes for one of them decides, or else the mean logit
            later = logits[others].argmax(1)
            last_resort = logits[kept].mean(0).masked_fill(~tied, -torch.inf).argmax()
            votes[torch.cat([later[tied[later]], last_resort[None]])[0]] += 1
        return (votes + 1e-3).log()
