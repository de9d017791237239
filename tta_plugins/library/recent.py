"""The last images of a stream, which stand for it when a model is exported or compared."""

import torch
from torch import Tensor

from tta_plugins.methods.parts.exporting import CALIBRATION_IMAGES
from tta_plugins.methods.parts.sizes import in_one_size

_OUTLYING = 10  # times the usual image's largest value


def with_batch(kept: list[Tensor], images: Tensor) -> list[Tensor]:
    """In 16 bits where they fit, and no more batches than are needed."""
    fits = images.abs().max() <= torch.finfo(torch.float16).max
    alike = [part for part in kept if part.shape[1] == images.shape[1]]
    kept = [*alike, images[-CALIBRATION_IMAGES:].to(torch.float16 if fits else torch.float32, copy=True)]
    while sum(map(len, kept[1:])) >= CALIBRATION_IMAGES:
        del kept[0]
    return kept


def usual_images(kept: list[Tensor], like: Tensor) -> Tensor:
    """As one batch. An image with a wild pixel is left out, since it would decide the statistics alone."""
    images = in_one_size([part.to(like) for part in kept])[-CALIBRATION_IMAGES:]
    peaks = images.abs().flatten(1).amax(1)
    return images[peaks <= _OUTLYING * peaks.median().clamp_min(1)]
