"""CLESP's rollback. It needs no labels, since a collapse shows in the votes: they crowd onto a few classes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tta_plugins.core import losses
from tta_plugins.core.averaging import RunningMean

VOTE_SPAN = 500  # images after which a vote counts 1 / e


class Evenness(NamedTuple):
    """Of the recent votes on the same images."""

    adapted: float
    unadapted: float


class Rollback(nn.Module):
    """Counts the votes of the adapted and of the unadapted members, and says which side to trust."""

    def __init__(self, guard: float) -> None:
        super().__init__()
        self.guard = guard
        self.votes = RunningMean()  # (2, classes): the adapted side's, then the unadapted side's

    def count(self, adapted: Tensor, unadapted: Tensor, images: int) -> Evenness:
        """Take in both sides' logits for a batch of that many images."""
        fractions = []
        for logits in (adapted, unadapted):
            voted = losses.elect(logits).scores.argmax(1)
            fractions.append(voted.bincount(minlength=logits.shape[2]) / len(voted))
        both = torch.stack(fractions)
        self.votes.update(both, 1 - math.exp(-images / VOTE_SPAN), torch.zeros_like(both))
        return self._evenness()

    def _evenness(self) -> Evenness:
        return Evenness(*losses.evenness(self.votes.mean / self.votes.mean[0].sum()).tolist())

    def has_collapsed(self, evenness: Evenness) -> bool:
        return evenness.adapted < self.guard * evenness.unadapted

    def speaks_against_adapted(self, evenness: Evenness | None = None) -> bool:
        """A tie does not. After a reset the counts are equal, and say nothing of the step that was taken since."""
        if evenness is None and not self.votes.started:
            return False
        evenness = evenness or self._evenness()
        return evenness.adapted < evenness.unadapted

    def unadapted_votes(self) -> Tensor:
        return self.votes.mean[1].clone()

    def start_from(self, votes: Tensor) -> None:
        """After a rollback the two sides are the same, and so are their counts."""
        self.votes.update(votes.expand(2, -1), rate=1.0)
