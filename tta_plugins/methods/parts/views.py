"""Fixed views of a batch, and letting the members' agreement choose among them."""

import torch
from torch import Tensor
from torch.nn import functional as F

SHARPNESS = 30.0


def _neighbours(images: Tensor) -> list[Tensor]:
    """The images moved one pixel left, right, up and down."""
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    return [padded[..., 1:-1, :-2], padded[..., 1:-1, 2:], padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]]


def _smooth(images: Tensor, side: float) -> Tensor:
    """Filter with (side, 1 - 2 side, side) along both axes."""
    for axis in (slice(0, 2), slice(2, 4)):
        before, after = _neighbours(images)[axis]
        images = images.lerp((before + after) / 2, 2 * side)
    return images


def all_views(images: Tensor, flip: bool) -> list[Tensor]:
    """As given; mirrored and smoothed; and the median of each pixel and its four neighbours, lightly smoothed."""
    median = torch.stack([images, *_neighbours(images)], dim=4).median(4).values
    return [images, _smooth(images.flip(3) if flip else images, 0.2), _smooth(median, 0.15)]


def merge(logits: Tensor, agreements: Tensor) -> Tensor:
    """Average (views, members, batch, classes) over the views, favouring those on which the members agree."""
    return (logits * (SHARPNESS * agreements).softmax(0).view(-1, 1, 1, 1)).sum(0)
