"""Which classes the ensemble has been predicting lately: the label-free sign of collapse, and balancing against it."""

import math

import torch
from torch import Tensor


def uniform_like(probs: Tensor) -> Tensor:
    return torch.full_like(probs, 1 / probs.shape[-1])


def batch_rate(batch_size: int, classes: int) -> float:
    """A batch's weight in a running class mix. The mix spans 200 samples, or four per class if that is more."""
    return min(1.0, batch_size / max(200, 4 * classes))


def evenness(mix: Tensor) -> Tensor:
    """The entropy of a class distribution, from 0 (one class) to 1 (uniform)."""
    return -(mix * mix.clamp_min(1e-12).log()).sum(-1) / math.log(mix.shape[-1])


def balance(probs: Tensor, history: Tensor, rate: float) -> Tensor:
    """Rescale the classes until each has the same total, over this batch and, weighted 1 - `rate`, earlier ones."""
    for _ in range(3):
        totals = history.lerp(probs.mean(0), rate).clamp_min(1e-12)
        probs, history = probs / totals, history / totals
        probs, history = probs / probs.sum(1, keepdim=True), history / history.sum()
    return probs
