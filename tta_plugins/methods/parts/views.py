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


def smoothed(images: Tensor, flip: bool) -> Tensor:
    return _smooth(images.flip(3) if flip else images, 0.2)


def despeckled(images: Tensor) -> Tensor:
    """The median of each pixel and its four neighbours, lightly smoothed."""
    return _smooth(torch.stack([images, *_neighbours(images)], dim=4).median(4).values, 0.15)


def merge(logits: Tensor, agreements: Tensor, sharpness: float = SHARPNESS) -> Tensor:
    """Average (views, members, batch, classes) over the views, favouring those on which the members agree."""
    return (logits * (sharpness * agreements).softmax(0).view(-1, 1, 1, 1)).sum(0)
