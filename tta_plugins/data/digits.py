"""Making the demo's images."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as vision

from tta_plugins.data.images import ArrayImages
from tta_plugins.names import CLEAN, UNLABELLED

_SIZE = [16, 16]
_HELD_OUT = 800

# The second argument runs from 0.2 at severity 1 to 1 at severity 5.
_CORRUPT: dict[str, Callable[[Tensor, float], Tensor]] = {
    CLEAN: lambda images, level: images,
    "gaussian_noise": lambda images, level: vision.gaussian_noise(images, sigma=0.3 * level),
    "gaussian_blur": lambda images, level: vision.gaussian_blur(images, [7, 7], [0.4 + 1.2 * level]),
    "brightness": lambda images, level: vision.adjust_gamma(images, 1 - 0.7 * level),
    "contrast": lambda images, level: vision.adjust_contrast(images, 1 - 0.7 * level),
    "elastic_transform": lambda images, level: torch.stack([v2.ElasticTransform(20 * level, 2.0)(x) for x in images]),
    "pixelate": lambda images, level: vision.resize(
        vision.resize(images, [round(11 - 5 * level)] * 2), _SIZE, vision.InterpolationMode.NEAREST_EXACT
    ),
}


@cache
def digits(held_out: bool) -> tuple[Tensor, Tensor]:
    """Images in [0, 1] and labels: the 800 that the demo tests on, or the 997 that its members train on."""
    from sklearn.datasets import load_digits  # slow to import, and only the demo needs it

    bunch = load_digits()
    order = np.random.RandomState(0).permutation(len(bunch.target))
    chosen = order[:_HELD_OUT] if held_out else order[_HELD_OUT:]
    grey = torch.tensor(bunch.images[chosen] / 16, dtype=torch.float32)[:, None]
    return (0.1 + 0.8 * vision.resize(grey, _SIZE)).repeat(1, 3, 1, 1), torch.tensor(bunch.target[chosen])


def as_images(corruption: str, severity: int, held_out: bool) -> ArrayImages:
    images, labels = digits(held_out)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(severity)
        images = _CORRUPT[corruption](images, severity / 5)
    return ArrayImages((images.clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).numpy(), labels.numpy())


def _in_fours(pictures: np.ndarray) -> np.ndarray:
    fours = pictures[: len(pictures) // 4 * 4].reshape(-1, 2, 2, *pictures.shape[1:])
    return fours.swapaxes(2, 3).reshape(-1, 32, 32, *pictures.shape[3:])


class Frames(ArrayImages):
    def __init__(self, corruption: str, severity: int, held_out: bool) -> None:
        images, labels = digits(held_out)
        self.masks = _in_fours(labels.view(-1, 1, 1).where(images[:, 0] > 0.35, 10).numpy())
        pixels = _in_fours(as_images(corruption, severity, held_out).pixels)
        super().__init__(pixels, np.full(len(pixels), UNLABELLED))

    @property
    def stored_labels(self) -> np.ndarray:
        return np.zeros_like(self.labels)

    def mask(self, index: int, classes: int) -> np.ndarray:
        return self.masks[index]
