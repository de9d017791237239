"""The views of CLESP+, their score, and the control that gives them to any method."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.core.ensemble import PerMember
from tta_plugins.core.optim import without_autocast
from tta_plugins.core.state import keeping
from tta_plugins.methods.roid import ROID, correct_prior
from tta_plugins.models import filters

GIVEN, DESPECKLED, RESTORED = "tapered", "despeckled", "restored"
LEAST_BATCH = 32  # images for statistics
SPAN = 192  # images over which a view is scored
SHARPNESS = 30.0  # from a difference in score to one in the log of a weight
CONCENTRATION_PENALTY = 0.15  # for each factor of e by which votes match more often than among even classes
_MOST_SIZES = 16  # of images, whose spectra are remembered


@keeping("values")
class Memory(nn.Module):
    """A value is replaced, and never changed in place. One of another shape starts anew."""

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, Any] = {}

    def mean(self, name: str, value: Tensor, images: int, span: int = LEAST_BATCH) -> Tensor:
        """`value` is a mean over this batch's `images`. If they are fewer than `span`, earlier ones top it up."""
        earlier, old = self.values.get(name, (0, value))
        total = min(earlier + images, span) if old.shape == value.shape else images
        mean = old.to(value).lerp(value, images / total) if total > images else value
        self.values[name] = total, mean
        return mean

    def last(self, name: str, rows: Tensor, span: int) -> Tensor:
        """Up to `span` earlier rows, followed by these."""
        joined = torch.cat([self.values.get(name, rows[:0]).to(rows), rows])
        self.values[name] = joined[-span:].clone()
        return joined

    def forget(self, *prefixes: str) -> None:
        self.values = {name: value for name, value in self.values.items() if not name.startswith(prefixes)}

    @contextmanager
    def left_as_it_is(self) -> Iterator[None]:
        before = dict(self.values)
        try:
            yield
        finally:
            self.values = before


def view_of(name: str, images: Tensor, memory: Memory) -> Tensor:
    if name != RESTORED:
        return filters.despeckled(images) if name == DESPECKLED else images
    if sum(key.startswith("spectrum") for key in memory.values) > _MOST_SIZES:
        memory.forget("spectrum")
    with without_autocast(images):
        coefficients, (height, width) = filters.dct(images), images.shape[2:]
        power = memory.mean(f"spectrum {height}x{width}", coefficients.square().mean(0), len(images))
        return filters.restored(coefficients, filters.restoring_gain(power)).to(images.dtype)


def score(name: str, logits: Tensor, images: int, memory: Memory) -> float:
    """Agreement beyond chance: how much more often two votes match on one sample than on different ones.

    A vote is a draw from the softmax of a member chosen at random, so one member is enough.
    """
    votes, classes = logits.softmax(2).mean(0), logits.shape[2]
    observed = memory.mean(f"{name}/agreement", votes.square().sum(1).mean(), images, SPAN).item()
    expected = memory.mean(f"{name}/votes", votes.mean(0), images, SPAN).square().sum().item()
    # Among many classes, matches by chance are too rare to lower the score, even for votes that crowd onto a tenth.
    # Beyond that tenth, or ten classes, the stream itself is probably uneven, and no view should gain by hiding it.
    most = min(10 / classes, 0.1)
    penalty = CONCENTRATION_PENALTY * math.log(min(expected, most) / min(1 / classes, most))
    return (observed - expected) / (1 - expected + 1e-4) - penalty


def weighted_mean(logits: Mapping[str, Tensor], scores: Mapping[str, float], sharpness: float) -> Tensor:
    weights = (sharpness * torch.tensor([scores[name] for name in logits])).softmax(0).tolist()
    return torch.stack([weight * each for weight, each in zip(weights, logits.values(), strict=True)]).sum(0)


class PerMemberWithViews(PerMember):
    """Learns from the images as given, exactly as `PerMember` does. Every view answers every image."""

    depends_on_batch = True

    def __init__(self, members: Iterable[nn.Module], flip: bool = False) -> None:
        super().__init__(members)
        self.memory, self.flip = Memory(), flip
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
        with self.memory.left_as_it_is():
            return self._weighed(images, super().predict)

    def answers_after_learning(self, batch_size: int) -> bool:
        return False  # the other views are predicted first

    def reset(self) -> None:
        super().reset()
        self.memory.forget("")
