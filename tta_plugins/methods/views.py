"""The control for CLESP+, which gives its views and their score to any method."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tta_plugins.core.ensemble import PerMember
from tta_plugins.core.kept import Table, tables_left_as_they_are
from tta_plugins.core.optim import without_autocast
from tta_plugins.methods.roid import ROID, correct_prior
from tta_plugins.models import filters

GIVEN, DESPECKLED, RESTORED = "tapered", "despeckled", "restored"
LEAST_BATCH = 32  # images for statistics
SPAN = 192  # images over which a view is scored
SHARPNESS = 30.0  # from a difference in score to one in the log of a weight
CONCENTRATION_PENALTY = 0.15  # for each factor of e by which votes match more often than among even classes
_MOST_SIZES = 16  # of images, whose spectra are remembered


class Mean(NamedTuple):
    images: int
    value: Tensor


class RunningMeans(Table[Mean]):
    def __init__(self) -> None:
        super().__init__(Mean)

    def mean(self, name: str, value: Tensor, images: int, span: int = LEAST_BATCH) -> Tensor:
        """`value` is a mean over this batch's `images`. If they are fewer than `span`, earlier ones top it up."""
        earlier, old = self.rows.get(name, (0, value))
        total = min(earlier + images, span) if old.shape == value.shape else images
        mean = old.to(value).lerp(value, images / total) if total > images else value
        self.rows[name] = Mean(total, mean)
        return mean


def view_of(name: str, images: Tensor, memory: RunningMeans) -> Tensor:
    if name != RESTORED:
        return filters.despeckled(images) if name == DESPECKLED else images
    if len(spectra := [key for key in memory.rows if key.startswith("spectrum")]) > _MOST_SIZES:
        memory.rows = {key: row for key, row in memory.rows.items() if key not in spectra}
    with without_autocast(images):
        coefficients, (height, width) = filters.dct(images), images.shape[2:]
        power = memory.mean(f"spectrum {height}x{width}", coefficients.square().mean(0), len(images))
        gain = filters.restoring_gain(power / filters.natural_power(power.shape, power.device))
        return filters.restored(coefficients, gain).to(images.dtype)


def agreement_beyond_chance(observed: float, expected: float, classes: int, least_room: float = 0.0) -> float:
    """How much more often two votes match on one sample, which is `observed`, than on different ones.

    A vote is a draw from the softmax of a member chosen at random, so one member is enough. The difference is given as
    a part of the room above chance, which counts as at least `least_room`.
    """
    # Among many classes, matches by chance are too rare to lower the score, even for votes that crowd onto a tenth.
    # Beyond that tenth, or ten classes, the stream itself is probably uneven, and no view should gain by hiding it.
    most = min(10 / classes, 0.1)
    penalty = CONCENTRATION_PENALTY * math.log(min(expected, most) / min(1 / classes, most))
    return (observed - expected) / max(1 - expected + 1e-4, least_room) - penalty


def score(name: str, logits: Tensor, images: int, memory: RunningMeans) -> float:
    votes = logits.softmax(2).mean(0)
    observed = memory.mean(f"{name}/agreement", votes.square().sum(1).mean(), images, SPAN).item()
    expected = memory.mean(f"{name}/votes", votes.mean(0), images, SPAN).square().sum().item()
    return agreement_beyond_chance(observed, expected, logits.shape[2])


def weighted_mean(logits: Mapping[str, Tensor], scores: Mapping[str, float], sharpness: float) -> Tensor:
    weights = (sharpness * torch.tensor([scores[name] for name in logits])).softmax(0).tolist()
    return torch.stack([weight * each for weight, each in zip(weights, logits.values(), strict=True)]).sum(0)


class PerMemberWithViews(PerMember):
    """Learns from the images as given, exactly as `PerMember` does. Every view answers every image."""

    depends_on_batch = True

    def __init__(self, members: Iterable[nn.Module], flip: bool = False) -> None:
        super().__init__(members)
        self.memory, self.flip = RunningMeans(), flip
        # ROID's prior correction comes after the weighing, as it does for its own answers.
        self.corrects = [isinstance(method, ROID) and method.prior_correction for method in self.methods]
        for method in self.methods:
            if isinstance(method, ROID):
                method.prior_correction = False

    def _weighed(self, images: Tensor, answer_as_given: Callable[[Tensor], Tensor]) -> Tensor:
        with torch.no_grad():
            despeckled, restored = (view_of(name, images, self.memory) for name in (DESPECKLED, RESTORED))
            if self.flip:
                answer = self.task.mirrored_back(super().predict(despeckled.flip(3)), despeckled)
            else:
                answer = super().predict(despeckled)
            logits = {DESPECKLED: answer, RESTORED: super().predict(restored)}
        logits[GIVEN] = answer_as_given(images)  # last, since it may learn
        scores = {name: score(name, each, len(images), self.memory) for name, each in logits.items()}
        return weighted_mean(logits, scores, SHARPNESS)

    def adapt(self, images: Tensor) -> Tensor:
        by_member = zip(self.corrects, self._weighed(images, super().adapt), strict=True)
        return torch.stack([correct_prior(logits) if corrects else logits for corrects, logits in by_member])

    def predict(self, images: Tensor) -> Tensor:
        with tables_left_as_they_are([self.memory]):
            return self._weighed(images, super().predict)

    def answers_after_learning(self, batch_size: int) -> bool:
        return False  # the other views are predicted first

    def reset(self) -> None:
        super().reset()
        self.memory.rows = {}
