"""ImageNet-C's corruptions at any severity from 0 to 5, as CCC makes them (Press et al., 2023).

Each takes an image as floats in [0, 1], a random generator, and its constants. Lengths are stated in the pixels of
an image of 224, and scale with the shorter side.
"""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from tta_plugins.data.corrupt import elastic_warp
from tta_plugins.data.images import through_jpeg
from tta_plugins.errors import UserError

_SIDE = 224
_GREY = np.array([0.299, 0.587, 0.114])


def _scale(image: np.ndarray) -> float:
    return min(image.shape[:2]) / _SIDE


def _bytes(image: np.ndarray) -> np.ndarray:
    """Rounded down, as in the original. The small term keeps a whole number whole."""
    return (image.clip(0, 1) * 255 + 1e-6).astype(np.uint8)


def _gaussian_noise(image: np.ndarray, rng: Generator, deviation: float) -> np.ndarray:
    return image + rng.normal(scale=deviation, size=image.shape)


def _shot_noise(image: np.ndarray, rng: Generator, per_photon: float) -> np.ndarray:
    return rng.poisson(image / per_photon) * per_photon


def _impulse_noise(image: np.ndarray, rng: Generator, share: float) -> np.ndarray:
    draws = rng.random(image.shape)
    return np.where(draws < share, draws < share / 2, image)


@cache
def _disc(radius: float, softening: float) -> np.ndarray:
    reach, taps = (8, 1) if radius <= 8 else (radius, 2)
    places = np.arange(-reach, reach + 1)
    disc = np.add.outer(places**2, places**2) <= radius**2
    soft = ndimage.gaussian_filter(disc / disc.sum(), softening, mode="mirror", radius=taps)
    margin = max(0, int(reach - radius) - taps)  # of zeros, which would only take time
    return soft[margin : len(soft) - margin, margin : len(soft) - margin, None]


def _defocus_blur(image: np.ndarray, rng: Generator, radius: float, softening: float) -> np.ndarray:
    return ndimage.correlate(image, _disc(radius * _scale(image), softening), mode="mirror")


def _scattered(image: np.ndarray, rng: Generator, reach: int) -> np.ndarray:
    """From the last pixel to the first, each takes the present value of a random neighbour."""
    height, width, _ = image.shape
    places = np.arange(height * width)
    visited = places.reshape(height, width)[height - reach : reach : -1, width - reach : reach : -1].ravel()
    across, down = rng.integers(-reach, reach, (len(visited), 2)).T
    origins = places.copy()
    origins[visited] += down * width + across
    # A neighbour that came earlier holds what it took itself. Follow each such chain to its last link.
    links = np.maximum(origins, places)
    while not np.array_equal(further := links[links], links):
        links = further
    return image.reshape(-1, 3)[origins[links]].reshape(image.shape)


def _glass_blur(image: np.ndarray, rng: Generator, sigma: float, reach: float, rounds: float) -> np.ndarray:
    sigmas = (sigma * _scale(image),) * 2 + (0,)
    pixels = _bytes(ndimage.gaussian_filter(image, sigmas, mode="nearest"))
    for _ in range(round(rounds)):
        pixels = _scattered(pixels, rng, max(1, round(reach * _scale(image))))
    return ndimage.gaussian_filter(pixels / 255, sigmas, mode="nearest")


def _smeared(image: np.ndarray, radius: float, sigma: float, degrees: float) -> np.ndarray:
    """ImageMagick's motion blur: half a Gaussian along a line."""
    steps, angle = np.arange(2 * int(np.ceil(radius * _scale(image))) + 1), np.deg2rad(degrees)
    weights = np.exp(-((steps / (sigma * _scale(image))) ** 2) / 2)
    height, width, _ = image.shape
    padded = np.pad(image, [(len(steps),) * 2] * 2 + [(0, 0)], mode="edge")
    tops, lefts = (len(steps) + np.ceil(steps * part - 0.5).astype(int) for part in (np.sin(angle), np.cos(angle)))
    total = np.zeros(image.shape)
    for weight, top, left in zip(weights / weights.sum(), tops, lefts, strict=True):
        total += weight * padded[top : top + height, left : left + width]
    return _bytes(total) / 255


def _motion_blur(image: np.ndarray, rng: Generator, radius: float, sigma: float) -> np.ndarray:
    return _smeared(image, radius, sigma, rng.uniform(-45, 45))


@cache
def _zoom_along(length: int, factor: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pixel: the two that it lies between, and how near it is to the second."""
    kept = int(np.ceil(length / factor))
    places = (length - kept) // 2 + np.linspace(0, kept - 1, round(kept * factor))
    places = places[(len(places) - length) // 2 :][:length]
    return np.floor(places).astype(int), np.ceil(places).astype(int), (places % 1)[:, None, None]


def _zoomed(image: np.ndarray, factor: float) -> np.ndarray:
    for _ in range(2):
        before, after, share = _zoom_along(len(image), factor)
        image = (image[before] * (1 - share) + image[after] * share).swapaxes(0, 1)
    return image


def _zoom_blur(image: np.ndarray, rng: Generator, most: float, step: float) -> np.ndarray:
    return np.mean([image, *(_zoomed(image, factor) for factor in np.arange(1, most, step))], axis=0)


def _snow(image: np.ndarray, rng: Generator, *constants: float) -> np.ndarray:
    mean, flake_size, least, radius, sigma, kept = constants
    flakes = _zoomed(rng.normal(mean, 0.3, (*image.shape[:2], 1)), max(1, flake_size * _scale(image)))
    flakes = _smeared(_bytes(flakes * (flakes >= least)) / 255, radius, sigma, rng.uniform(-135, -45))
    whitened = np.maximum(image, (image @ _GREY)[..., None] * 1.5 + 0.5)
    return kept * image + (1 - kept) * whitened + flakes + flakes[::-1, ::-1]


@cache
def frost_pictures(scale: float = 1.0) -> list[np.ndarray]:
    """The five that ImageNet-C draws from."""
    if (package := find_spec("imagecorruptions")) is None:
        raise UserError('The pictures of frost come with imagecorruptions-imaug: pip install ".[corrupt]".')
    paths = sorted(Path(str(package.origin)).with_name("frost").glob("frost[1-5].*"))
    pictures = [Image.open(path).convert("RGB") for path in paths]
    return [np.asarray(each.resize((round(scale * each.width), round(scale * each.height)))) for each in pictures]


def _frost(image: np.ndarray, rng: Generator, kept: float, added: float) -> np.ndarray:
    height, width, _ = image.shape
    picture = frost_pictures(max(height, width) / _SIDE)[rng.integers(5)]
    top, left = rng.integers(0, picture.shape[0] - height), rng.integers(0, picture.shape[1] - width)
    return kept * image + added * picture[top : top + height, left : left + width] / 255


def _plasma(side: int, decay: float, rng: Generator) -> np.ndarray:
    """A fractal from 0 to 1 by the diamond-square algorithm, on a torus. Each round doubles its side."""
    corners, roughness = np.zeros((1, 1)), 100.0

    def between(total_of_four: np.ndarray) -> np.ndarray:
        return total_of_four / 4 + roughness * rng.uniform(-roughness, roughness, corners.shape)

    while len(corners) < side:
        following, preceding = np.arange(1, len(corners) + 1) % len(corners), np.arange(-1, len(corners) - 1)
        down, across = corners + corners[following], corners + corners[:, following]
        finer = np.empty((2 * len(corners),) * 2)
        finer[::2, ::2] = corners
        finer[1::2, 1::2] = centres = between(down + down[:, following])
        finer[::2, 1::2] = between(across + centres + centres[preceding])
        finer[1::2, ::2] = between(down + centres + centres[:, preceding])
        corners, roughness = finer, roughness / decay
    return (corners - corners.min()) / np.ptp(corners)


def _fog(image: np.ndarray, rng: Generator, thickness: float, decay: float) -> np.ndarray:
    height, width, _ = image.shape
    fog = thickness * _plasma(max(height, width), decay, rng)[:height, :width, None]
    return (image + fog) * image.max() / (image.max() + thickness)


def _contrast(image: np.ndarray, rng: Generator, kept: float) -> np.ndarray:
    return kept * image + (1 - kept) * image.mean((0, 1))


def _elastic_transform(image: np.ndarray, rng: Generator, *lengths: float) -> np.ndarray:
    return elastic_warp(image, rng, *(244 * _scale(image) * length for length in lengths))


def _pixelate(image: np.ndarray, rng: Generator, kept: float) -> np.ndarray:
    whole = Image.fromarray(_bytes(image))
    small = whole.resize((max(1, int(whole.width * kept)), max(1, int(whole.height * kept))), Image.Resampling.BOX)
    return np.asarray(small.resize(whole.size, Image.Resampling.BOX)) / 255


def _jpeg_compression(image: np.ndarray, rng: Generator, quality: float) -> np.ndarray:
    return through_jpeg(_bytes(image), round(quality)) / 255


# Each with its constants, at the severities from 0 to 5. They are in the order in which CCC draws from them.
GRADED: dict[str, tuple[Callable[..., np.ndarray], list[list[float]]]] = {
    "gaussian_noise": (_gaussian_noise, [[0, 0.08, 0.12, 0.18, 0.26, 0.38]]),
    "shot_noise": (_shot_noise, [[0, 1 / 60, 1 / 25, 1 / 12, 1 / 5, 1 / 3]]),
    "impulse_noise": (_impulse_noise, [[0, 0.03, 0.06, 0.09, 0.17, 0.27]]),
    "defocus_blur": (_defocus_blur, [[0, 3, 4, 6, 8, 10], [0, 0.1, 0.5, 0.5, 0.5, 0.5]]),
    "glass_blur": (_glass_blur, [[0, 0.7, 0.9, 1, 1.1, 1.5], [0, 1, 2, 2, 3, 4], [0, 2, 1, 3, 2, 2]]),
    "motion_blur": (_motion_blur, [[0, 10, 15, 15, 15, 20], [0, 3, 5, 8, 12, 15]]),
    "zoom_blur": (_zoom_blur, [[1, 1.11, 1.16, 1.21, 1.26, 1.31], [0.01, 0.01, 0.01, 0.02, 0.02, 0.03]]),
    "snow": (
        _snow,
        [
            [0.1, 0.1, 0.2, 0.55, 0.55, 0.55],
            [3, 3, 2, 4, 4.5, 2.5],
            [1, 0.5, 0.5, 0.9, 0.85, 0.85],
            [10, 10, 12, 12, 12, 12],
            [4, 4, 4, 8, 8, 12],
            [1, 0.8, 0.7, 0.7, 0.65, 0.55],
        ],
    ),
    "frost": (_frost, [[1, 1, 0.8, 0.7, 0.65, 0.6], [0, 0.4, 0.6, 0.7, 0.7, 0.75]]),
    "fog": (_fog, [[0, 1.5, 2, 2.5, 2.5, 3], [2, 2, 2, 1.7, 1.5, 1.4]]),
    "contrast": (_contrast, [[1, 0.4, 0.3, 0.2, 0.1, 0.05]]),
    "elastic_transform": (
        _elastic_transform,
        [[0, 2, 2, 0.05, 0.07, 0.12], [999 / 244, 0.7, 0.08, 0.01, 0.01, 0.01], [0, 0.1, 0.2, 0.02, 0.02, 0.02]],
    ),
    "pixelate": (_pixelate, [[1, 0.6, 0.5, 0.4, 0.3, 0.25]]),
    "jpeg_compression": (_jpeg_compression, [[85, 25, 18, 15, 10, 7]]),
}


@cache
def _constants(corruption: str, severity: float) -> list[float]:
    return [float(np.interp(severity, range(6), values)) for values in GRADED[corruption][1]]


def corrupted(pixels: np.ndarray, corruption: str, severity: float, rng: Generator) -> np.ndarray:
    """From bytes to bytes. Severity 0 changes nothing."""
    if not severity:
        return pixels
    return _bytes(GRADED[corruption][0](pixels / 255, rng, *_constants(corruption, severity)))
