"""Filters for a batch of images."""

from torch import Tensor
from torch.nn import functional as F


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


def smoothed(images: Tensor) -> Tensor:
    return _smooth(images, 0.2)


def despeckled(images: Tensor) -> Tensor:
    """The median of each pixel and its four neighbours, lightly smoothed."""
    left, right, up, down = _neighbours(images)
    # Of the four, the least and the greatest cannot be the median. torch.median is far slower, above all on CUDA.
    first = left.minimum(right).maximum(up.minimum(down))
    second = left.maximum(right).minimum(up.maximum(down))
    return _smooth(images.clamp(first.minimum(second), first.maximum(second)), 0.15)
