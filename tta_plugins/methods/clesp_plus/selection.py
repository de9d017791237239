"""Selection: which candidates answer in a condition, judged without labels by how well their votes agree."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tta_plugins.core.kept import Table
from tta_plugins.methods.clesp_plus.candidates import CANDIDATES, GIVEN, SOURCE
from tta_plugins.methods.clesp_plus.constants import LEAST_BATCH, LEAST_LOG_WEIGHT, PROBE_EVERY, SPAN, UNEVEN
from tta_plugins.methods.views import agreement_beyond_chance
from tta_plugins.metrics.health import concentration

_LEAST_ROOM = 0.1  # above chance. Among votes that all match, one odd image would otherwise decide the score
_SOURCES_HEAD_START = 0.02  # among pixels or labels
_TAPERED_HEAD_START = 0.12  # times its class concentration


def summarise(logits: Tensor, questions: int = 1) -> Tensor:
    """For the ensemble and then for each member: how often two votes on one row match, and then the mean vote.

    If the rows take turns among several `questions`, each has its mean vote, scaled so that the squares sum as one's.
    """
    probs = logits.softmax(2)
    votes = torch.cat([probs.mean(0, keepdim=True), probs]) if len(probs) > 1 else probs
    means = votes.unflatten(1, (-1, questions)).mean(1).flatten(1) / math.sqrt(questions)
    return torch.cat([torch.linalg.vecdot(votes, votes).mean(1, keepdim=True), means], dim=1)


class Votes(NamedTuple):
    """Of one candidate, on the last `SPAN` images that it was scored on in one condition."""

    images: int
    summary: list[list[float]]  # as `summarise` gives it
    scores: list[float]  # of the ensemble, and then of each member
    concentration: float  # of the ensemble's classes

    @property
    def classes(self) -> int:
        return len(self.summary[0]) - 1

    def concentration_with(self, other: "Votes") -> float:
        """As `concentration`, for one vote from each. It is high only if both keep to the same classes."""
        same = float(np.dot(self.summary[0][1:], other.summary[0][1:]))
        return max(0.0, (self.classes * same - 1) / (self.classes - 1))

    @classmethod
    def of(cls, images: int, summary: np.ndarray) -> "Votes":
        observed, mix = summary[:, 0], summary[:, 1:]
        pairs = zip(observed.tolist(), np.square(mix).sum(1).tolist(), strict=True)
        scores = [agreement_beyond_chance(*pair, mix.shape[1], _LEAST_ROOM) for pair in pairs]
        return cls(
            images, summary.tolist(), scores, max(0.0, float(concentration(images * mix[0], images * observed[0])))
        )


class Choice(NamedTuple):
    """What is known of one condition."""

    images: int = 0  # that it has had
    scores: dict[str, float] = dict.fromkeys(CANDIDATES, 0.0)  # from the best, with the source's head start


class Evidence(NamedTuple):
    """What the votes in one condition say of the source and of the classes."""

    classes: int
    concentration: float  # of the best candidate's classes
    score: float  # of that candidate
    source_concentration: float
    source_score: float  # its agreement beyond chance, with no penalty or head start
    source_weight: float  # its part in the answer


class Selection(nn.Module):
    """Scores the candidates in each condition, and weighs them.

    Args:
        sharpness: From a difference in score to one in the logarithm of a weight. With 0, all count equally.
    """

    def __init__(self, sharpness: float) -> None:
        super().__init__()
        self.sharpness = sharpness
        self.votes = Table(Votes, least_saved=LEAST_BATCH)  # by condition and candidate
        self.choices = Table(Choice, least_saved=LEAST_BATCH)  # by condition

    @property
    def far(self) -> float:
        """A candidate whose score is so far behind the best does not answer."""
        return -LEAST_LOG_WEIGHT / self.sharpness if self.sharpness else 0.0

    def choice(self, condition: int) -> Choice:
        return self.choices.rows.get(condition, Choice())

    def probes(self, condition: int, images: int) -> int:
        """How many of its next images every candidate is to answer."""
        seen = self.choice(condition).images
        return images if seen < SPAN else (seen + images) // PROBE_EVERY - seen // PROBE_EVERY

    def add(self, condition: int, candidate: str, images: int, summary: np.ndarray) -> None:
        earlier = self.votes.rows.get((condition, candidate))
        total = min(SPAN, images + (earlier.images if earlier else 0))
        if earlier and total > images:
            summary = np.array(earlier.summary) + (summary - earlier.summary) * images / total
        self.votes.rows[condition, candidate] = Votes.of(total, summary)

    def decide(self, condition: int, images: int, head_start: str) -> None:
        """Rank the candidates after so many more images. `head_start` is "classes", "pixels", "labels" or "none"."""
        votes = {name: self.votes.rows[condition, name] for name in CANDIDATES}
        scores = {name: each.scores[0] for name, each in votes.items()}
        best = max(CANDIDATES[1:], key=scores.__getitem__)
        doubt = (1 - scores[best]) ** 2
        if head_start in ("pixels", "labels"):
            # A label has two classes, and is often uneven: the images of one condition may all have it, or all lack it.
            scores[SOURCE] += _SOURCES_HEAD_START + (doubt / 2 if head_start == "labels" else 0.0)
            scores[SOURCE] += self.far * (scores[SOURCE] > scores[best])  # it answers alone
        elif head_start == "classes" and votes[SOURCE].images >= LEAST_BATCH:
            # Adapting evens the answers out, which raises the score, and among uneven classes is wrong. The late
            # layers do most of that, so the candidate that leaves them alone gains where it still sees uneven classes.
            scores[GIVEN] += _TAPERED_HEAD_START * votes[GIVEN].concentration
            # Among few classes, a biased source can make an uneven stream look even. Adapting then leaves much doubt.
            scores[SOURCE] += doubt / votes[best].classes
            # A source that keeps to one class has a low score. If adapting finds the same class, that is real.
            on_one_class = max(0.0, 2 * votes[SOURCE].concentration - 1)
            scores[SOURCE] += on_one_class * votes[SOURCE].concentration_with(votes[best])
            is_uneven = votes[SOURCE].concentration > UNEVEN
            scores[SOURCE] += self.far * (is_uneven and scores[SOURCE] >= max(scores.values()))
        ranked = dict(sorted(scores.items(), key=lambda pair: -pair[1]))
        self.choices.rows[condition] = Choice(self.choice(condition).images + images, ranked)

    def weights(self, condition: int, rules_out: bool = True) -> dict[str, float]:
        """Of the candidates that answer, from the best, which has 1. With `rules_out`, those far behind do not."""
        scores = self.choice(condition).scores
        best = max(scores.values())
        least = best - self.far if rules_out and self.sharpness else -math.inf
        return {name: math.exp(self.sharpness * (score - best)) for name, score in scores.items() if score > least}

    def evidence(self, condition: int) -> Evidence:
        weights = self.weights(condition)
        best, source = (self.votes.rows[condition, name] for name in (next(iter(weights)), SOURCE))
        observed, *mix = source.summary[0]
        expected = float(np.square(mix).sum())
        score = (observed - expected) / max(1 - expected, _LEAST_ROOM)
        share = weights.get(SOURCE, 0.0) / sum(weights.values())
        return Evidence(best.classes, best.concentration, best.scores[0], source.concentration, score, share)

    def member_weights(self, condition: int) -> list[float]:
        """By their scores under the best candidate, with a mean of 1."""
        scores = np.array(self.votes.rows[condition, next(iter(self.choice(condition).scores))].scores[1:])
        weights = np.exp(self.sharpness * (scores - scores.max()))
        return (weights / weights.mean()).tolist()

    def forget(self, condition: int) -> None:
        self.choices.rows.pop(condition, None)
        for candidate in CANDIDATES:
            self.votes.rows.pop((condition, candidate), None)


def weighted_mean(outputs: Mapping[str, Tensor], weights: Mapping[str, float]) -> Tensor:
    """Along the first axis lie the images, of which each candidate has answered the first so many, and one all."""
    whole = max(outputs.values(), key=len)
    total, weight = torch.zeros_like(whole), whole.new_zeros(len(whole), *[1] * (whole.dim() - 1))
    for name, output in outputs.items():
        own = weights.get(name, 1e-9)  # one that has just been ruled out still answers what no other has
        total[: len(output)].add_(output, alpha=own)
        weight[: len(output)] += own
    return total / weight
