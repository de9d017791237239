"""A sample of images that stands for a stream, and not for its last moments."""

import numpy as np
import torch
from torch import Tensor

from tta_plugins.core.kept import KeptImages
from tta_plugins.models.filters import smoothed

MOST_IMAGES, MOST_PIXELS = 256, 256 * 224**2
OUTLIER = 10  # median absolute deviations


def descriptors(images: Tensor) -> Tensor:
    """Each image's brightness and log variance, and three log ratios of its detail, which its content moves little."""
    grey, detail = images.float().mean(1, keepdim=True), images.float() - smoothed(images.float())
    in_grey = detail.mean(1, keepdim=True)
    parts = (grey, in_grey, in_grey - smoothed(in_grey), detail - in_grey)
    whole, fine, finest, colour = ((each.var((1, 2, 3), correction=0) + 1e-8).log() for each in parts)
    return torch.stack([grey.mean((1, 2, 3)), whole, fine - whole, finest - fine, colour - fine], dim=1)


def are_typical(images: Tensor, of: Tensor) -> Tensor:
    """False for those that are far from most of the others in brightness or contrast, as blank frames are."""
    own, usual = descriptors(images)[:, :2], descriptors(of)[:, :2]
    deviation = (usual - usual.median(0).values).abs().median(0).values
    return ((own - usual.median(0).values).abs() <= OUTLIER * deviation + 0.05).all(1)


def sample_size(images: Tensor) -> int:
    return max(2, min(MOST_IMAGES, MOST_PIXELS // images.shape[2:].numel()))


class Sample(KeptImages):
    """A reservoir, with each image's number in the stream."""

    def add(self, images: Tensor, first: int, span: float) -> None:
        """`first` is the number of the first of these. An image's chance to stay falls by e over `span` later ones."""
        size, draws = sample_size(images), np.random.default_rng(first).random(len(images))
        for number, (image, draw) in enumerate(zip(images, draws, strict=True), first):
            among = min(number + 1, span * size / MOST_IMAGES)
            place = len(self.items) if len(self.items) < size else int(draw * among)
            if place < size:
                self.items[place : place + 1] = [(image.to(torch.float16, copy=True), number)]

    def typical(self, like: Tensor, of: Tensor | None = None) -> Tensor:
        """Without those that are outliers among them, or among the images `of`. `like` gives the type and device."""
        images = self.batch(like)
        images = images[np.random.default_rng(0).permutation(len(images))]  # so that any part stands for the whole
        return images[are_typical(images, images if of is None else of)]
