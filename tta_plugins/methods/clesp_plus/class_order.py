"""How the classes come in the stream, as its answers show: evenly or not, and shuffled or in runs."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tta_plugins.core.kept import Table
from tta_plugins.methods.clesp_plus.constants import NEIGHBOURS, SPAN, UNEVEN
from tta_plugins.metrics.health import concentration

_LEAST_CORRELATION = 0.015  # a change of condition in a shuffled stream gives up to about this
_LONGEST_RUN = 2048  # images of one class, after which a stream no longer counts as label-correlated


class Answers(NamedTuple):
    images: int = 0  # for which the stream still counts as label-correlated
    probs: Tensor | None = None  # of the last `SPAN` images
    answered_by: list[int] = []  # for each of those, a number for its condition and best candidate
    are_uneven: bool = False


def _sums_of_neighbours(rows: np.ndarray) -> np.ndarray:
    totals = np.concatenate([np.zeros_like(rows[:1]), rows.cumsum(0)])
    places = np.arange(len(rows))
    return totals[np.minimum(places + NEIGHBOURS + 1, len(rows))] - totals[np.maximum(places - NEIGHBOURS, 0)] - rows


def _neighbours_are_alike(probs: np.ndarray, answered_by: np.ndarray) -> bool:
    """By three standard errors. Each candidate has its own bias, and a change of candidate is no change of class."""
    centred = probs.copy()
    for each in np.unique(answered_by):
        centred[answered_by == each] -= probs[answered_by == each].mean(0)
    pairs = max(1.0, _sums_of_neighbours(np.ones(len(probs))).sum())
    products = centred @ centred.T if len(probs) < probs.shape[1] else centred.T @ centred  # their squares sum alike
    standard_error = np.sqrt(np.square(products).sum() / len(probs) ** 2 / (pairs / 2))
    least = _LEAST_CORRELATION * products.trace() / len(probs) + 3 * standard_error + 1e-6
    return bool((centred * _sums_of_neighbours(centred)).sum() / pairs > least)


class ClassOrder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stream = Table(Answers)

    @property
    def _latest(self) -> Answers:
        return self.stream.rows.get("latest", Answers())

    @property
    def is_correlated(self) -> bool:
        return self._latest.images > 0

    @property
    def is_even(self) -> bool:
        return not self._latest.are_uneven and not self.is_correlated

    def log_prior(self, probs: np.ndarray, answered_by: list[int]) -> np.ndarray | None:
        """Takes note of a batch's answers. In a label-correlated stream, an image's prior is its neighbours' mean."""
        left, earlier, earlier_by, _ = self._latest
        answered_by = earlier_by + answered_by
        answers = probs if earlier is None else np.concatenate([earlier.cpu().numpy(), probs])
        are_uneven = bool(concentration(answers.sum(0), np.square(answers).sum()) > UNEVEN)
        left = max(0, left - len(probs)) if are_uneven else 0  # within a long run there is nothing to correlate
        if _neighbours_are_alike(answers, np.array(answered_by)):
            left = _LONGEST_RUN
        self.stream.rows["latest"] = Answers(left, torch.tensor(answers[-SPAN:]), answered_by[-SPAN:], are_uneven)
        if not left:
            return None
        counts = _sums_of_neighbours(answers)[-len(probs) :].clip(0) + 1 / probs.shape[1]  # an even mix, as one more
        return np.log(counts / counts.mean(1, keepdims=True))
