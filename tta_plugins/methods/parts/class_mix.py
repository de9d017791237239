"""Which classes the ensemble has been predicting lately: the label-free sign of collapse or of a skewed stream."""

import math

import torch
from torch import Tensor

CONCENTRATION_RAMP = (0.04, 0.08)  # from an even class mix to an uneven one
AGREEMENT_RAMP = (-0.03, 0.01)  # from evening out a batch helping to its hurting


def of_predictions(logits: Tensor) -> Tensor:
    """The share of each class among the ensemble's predictions, from (..., members, batch, classes)."""
    mean = logits.mean(-3)
    return torch.zeros_like(mean).scatter_(-1, mean.argmax(-1, keepdim=True), 1.0).mean(-2)


def uniform_like(probs: Tensor) -> Tensor:
    return torch.full_like(probs, 1 / probs.shape[-1])


def batch_share(batch_size: int, classes: int) -> float:
    """A batch's weight in a running class mix. The mix spans 200 samples, or four per class if that is more."""
    return min(1.0, batch_size / max(200, 4 * classes))


def evenness(mix: Tensor) -> Tensor:
    """The entropy of a class distribution, from 0 (one class) to 1 (uniform)."""
    return -(mix * mix.clamp_min(1e-12).log()).sum(-1) / math.log(mix.shape[-1])


def samples_behind(batch_size: int, share: float) -> float:
    """The size of a single batch that is as noisy as a running mean in which each batch has this share."""
    return batch_size * (2 - share) / share


def concentration(mix: Tensor, samples: float) -> Tensor:
    """How much likelier two samples are to share a class than under even classes.

    The error of a batch's feature mean grows with the root of this, whatever the number of classes.
    `mix` holds the class shares of about `samples` predictions; the part that chance adds is taken off.
    """
    even = 1 / mix.shape[-1]
    return mix.square().sum(-1) - even - (1 - even) / samples


def ramp(value: Tensor, low: float, high: float) -> Tensor:
    return ((value - low) / (high - low)).clamp(0, 1)


def unevenness(concentration: Tensor) -> Tensor:
    return ramp(concentration, *CONCENTRATION_RAMP)


def skew(uneven: Tensor, agreement: Tensor, agreement_if_evened: Tensor) -> Tensor:
    """Few predicted classes mean skew only if evening them out does no better. Otherwise the members collapsed."""
    return uneven * ramp(agreement - agreement_if_evened, *AGREEMENT_RAMP)


def balance(probs: Tensor, history: Tensor, share: float) -> Tensor:
    """Rescale the classes until each has the same total, over this batch and, weighted 1 - `share`, earlier ones."""
    for _ in range(3):
        totals = history.lerp(probs.mean(0), share).clamp_min(1e-12)
        probs, history = probs / totals, history / totals
        probs, history = probs / probs.sum(1, keepdim=True), history / history.sum()
    return probs
