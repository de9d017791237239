"""Bringing whole photographs of any size to a member's own, as tensors."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F


class Frame(NamedTuple):
    height: int
    width: int
    squash: bool = False  # or else keep the proportions, and crop the longer side
    kept: float = 1.0  # the share of each side that is left after cropping the centre once more
    bicubic: bool = False

    def apply(self, images: Tensor) -> Tensor:
        """Images of its size are taken to be framed already."""
        size, given = (self.height, self.width), images.shape[2:]
        if given == size:
            return images
        scaled = [int(side / self.kept + 1e-6) for side in size]
        if not self.squash:
            factor = max(scaled[0] / given[0], scaled[1] / given[1])
            scaled = [int(side * factor + 1e-6) for side in given]
        top, left = ((whole - part) // 2 for whole, part in zip(scaled, size, strict=True))
        resized = F.interpolate(images, scaled, mode="bicubic" if self.bicubic else "bilinear", antialias=True)
        return resized[..., top : top + self.height, left : left + self.width].clamp(images.min(), images.max())
