"""Candidates: the ways in which the members can answer an image. Each has its own statistics in each condition."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

from tta_plugins.core import norm
from tta_plugins.core.kept import Table
from tta_plugins.core.optim import without_autocast
from tta_plugins.methods.clesp_plus.constants import ALPHA, EARLY, LEARNED_ALPHA, LEAST_BATCH
from tta_plugins.models import filters

SOURCE, GIVEN, DESPECKLED, RESTORED = CANDIDATES = ("source", "tapered", "despeckled", "restored")
_LAYERS_TO_CORRECT = 4  # each layer mends only alpha of a shift, so a shallow member needs a larger one
Moments = tuple[Tensor, Tensor]  # the mean and the variance of each channel


class Blend(NamedTuple):
    """How far BatchNorm's statistics move from the stored ones to a condition's."""

    learned: float = 0.0  # from 0 to 1: how much the weights have learned, which they do under the batch's statistics
    tapers: bool = True  # whether the unfiltered view leaves the late layers alone, which uneven classes move
    early_only: bool = False  # whether all candidates stop after the early layers

    def alphas(self, candidate: str, layers: int) -> list[float]:
        """For each BatchNorm layer of a member."""
        return [self._alpha(candidate, number / layers, layers) for number in range(layers)]

    def _alpha(self, candidate: str, depth: float, layers: int) -> float:
        if candidate == SOURCE or (self.early_only and depth >= EARLY):
            return 0.0
        tapers = candidate == GIVEN and self.tapers
        least = min(1.0, _LAYERS_TO_CORRECT / layers)
        at_first = max(0.0, 1 - depth / (2 * EARLY)) if tapers else max(ALPHA, least)
        return at_first + self.learned * (max(LEARNED_ALPHA, least) - at_first)


class Statistics(NamedTuple):
    """Of the latest images that one candidate has answered in one condition."""

    images: int = 0
    moments: dict[int, Moments] = {}  # by BatchNorm layer
    spectrum: Tensor | None = None  # the mean square of their cosine transform, over that of natural images


def restored(images: Tensor, earlier: Tensor | None = None, rate: float = 1.0) -> tuple[Tensor, Tensor]:
    """The restored view, and the spectrum that it was made by. In that, the batch has the weight `rate`."""
    with without_autocast(images):
        coefficients = filters.dct(images)
        spectrum = coefficients.square().mean(0) / filters.natural_power(images.shape[1:], images.device)
        if earlier is not None and rate < 1 and len(earlier) == len(spectrum):
            spectrum = F.interpolate(earlier.to(spectrum)[None], spectrum.shape[1:])[0].lerp(spectrum, rate)
        return filters.restored(coefficients, filters.restoring_gain(spectrum)).to(images.dtype), spectrum


class Candidates(nn.Module):
    """Prepares the members' input and their BatchNorm layers. Outside `answering`, those use the batch's statistics.

    Args:
        members: Their BatchNorm layers are switched.
        views: The candidates that take their filtered view. The others take the images as given.
    """

    def __init__(self, members: Sequence[nn.Module], views: Sequence[str]) -> None:
        super().__init__()
        self.views = tuple(views)
        self.statistics = Table(Statistics)  # by condition and candidate
        self.layer_counts = [len(norm.batch_norms(member)) for member in members]
        self._pass: _Pass | None = None
        for number, layer in enumerate(layer for member in members for layer in norm.batch_norms(member)):
            norm.switch_layer(layer, partial(self._normalise, number))

    @contextmanager
    def answering(self, condition: int, candidate: str, blend: Blend, images: Tensor) -> Iterator[Tensor]:
        """Gives the view for the members to answer. A batch of few images is topped up from the condition's latest."""
        earlier = self.statistics.rows.get((condition, candidate), Statistics())
        total = max(len(images), min(earlier.images + len(images), LEAST_BATCH))
        rate, spectrum = len(images) / total, None
        if any(mean.device != images.device for mean, _ in earlier.moments.values()):
            earlier = tree_map_only(Tensor, lambda each: each.to(images.device), earlier)
        if candidate == RESTORED and candidate in self.views:
            view, spectrum = restored(images, earlier.spectrum, rate)
        else:
            view = filters.despeckled(images) if candidate in self.views else images
        alphas = [alpha for layers in self.layer_counts for alpha in blend.alphas(candidate, layers)]
        self._pass = under_way = _Pass(alphas, rate, earlier.moments if rate < 1 else {}, {})
        try:
            yield view
        finally:
            self._pass = None
        self.statistics.rows[condition, candidate] = Statistics(total, under_way.moments, spectrum)

    def _normalise(self, number: int, layer: norm.BatchNorm, features: Tensor) -> Tensor:
        if self._pass is None:
            return norm.batch_statistics(layer, features)
        alphas, rate, earlier, measured = self._pass
        stored_mean, stored_variance = norm.stored(layer)
        if not (alpha := alphas[number]):
            return norm.normalise(layer, features, stored_mean, stored_variance)
        mean, variance = norm.moments(features)
        if number in earlier:
            mean, variance = _pooled(earlier[number], (mean, variance), rate)
        measured[number] = mean, variance
        if mean.dtype != stored_mean.dtype:
            mean, variance = mean.to(stored_mean), variance.to(stored_mean)
        return norm.normalise(layer, features, stored_mean.lerp(mean, alpha), stored_variance.lerp(variance, alpha))

    def forget(self, condition: int) -> None:
        for candidate in CANDIDATES:
            self.statistics.rows.pop((condition, candidate), None)


class _Pass(NamedTuple):
    alphas: list[float]  # by BatchNorm layer
    rate: float  # the batch's weight beside the earlier images
    earlier: dict[int, Moments]
    moments: dict[int, Moments]  # filled in layer by layer


def _pooled(earlier: Moments, new: Moments, rate: float) -> Moments:
    """Those of two sets of images together, of which the new one has the weight `rate`."""
    mean, variance = earlier
    gap = new[0] - mean
    return mean.add(gap, alpha=rate), torch.addcmul(variance.lerp(new[1], rate), gap, gap, value=rate * (1 - rate))
