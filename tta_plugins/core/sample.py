"""A sample of images that stands for a stream, and not for its last moments."""

import numpy as np
import torch
from torch import Tensor

from tta_plugins.core.kept import KeptImages

MOST_IMAGES, MOST_PIXELS = 256, 256 * 224**2
OUTLIER = 10  # median absolute deviations


def _levels(images: Tensor) -> Tensor:
    """Each image's brightness and log variance."""
    grey = images.float().mean(1).flatten(1)
    return torch.stack([grey.mean(1), (grey.var(1, correction=0) + 1e-8).log()], dim=1)


def _median(rows: Tensor) -> Tensor:
    """torch's `median` along an axis has no deterministic kernel on CUDA."""
    return rows.sort(0).values[(len(rows) - 1) // 2]


def are_typical(images: Tensor, of: Tensor) -> Tensor:
    """False for those that are far from most of the others in brightness or contrast, as blank frames are."""
    own, usual = _levels(images), _levels(of)
    deviation = _median((usual - _median(usual)).abs())
    return ((own - _median(usual)).abs() <= OUTLIER * deviation + 0.05).all(1)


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

    def shuffled(self, like: Tensor) -> Tensor:
        """So that any part stands for the whole. `like` gives the type and the device."""
        images = self.batch(like)
        return images[np.random.default_rng(0).permutation(len(images))]

    def typical(self, like: Tensor, of: Tensor | None = None) -> Tensor:
        """Without those that are outliers among them, or among the images `of`."""
        images = self.shuffled(like)
        return images[are_typical(images, images if of is None else of)]
