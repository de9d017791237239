"""Filters of images in [0, 1]. torch.fx can trace each one, so that an export holds it without this package."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F

# Natural images have the power pixels x POWER / frequency^EXPONENT on the three colour axes, whatever their size.
POWER, EXPONENT = (0.016, 0.001, 0.0002), 2.15
MOST_GAIN = 8.0
VIEW = "input_view"  # as an attribute of a network, and as a key of its checkpoint


def _neighbours(images: Tensor) -> list[Tensor]:
    """The images moved one pixel left, right, up and down."""
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    return [padded[..., 1:-1, :-2], padded[..., 1:-1, 2:], padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]]


def smoothed(images: Tensor, tap: float = 0.2) -> Tensor:
    """Filter with (tap, 1 - 2 tap, tap) along both axes."""
    for axis in (slice(0, 2), slice(2, 4)):
        before, after = _neighbours(images)[axis]
        images = images.lerp((before + after) / 2, 2 * tap)
    return images


def despeckled(images: Tensor) -> Tensor:
    """The median of each pixel and its four neighbours, lightly smoothed."""
    left, right, up, down = _neighbours(images)
    # Of the four, the least and the greatest cannot be the median. torch.median is far slower, above all on CUDA.
    first = left.minimum(right).maximum(up.minimum(down))
    second = left.maximum(right).minimum(up.maximum(down))
    return smoothed(images.maximum(first.minimum(second)).minimum(first.maximum(second)), 0.15)


def _dct_matrix(images: Tensor, axis: int) -> Tensor:
    steps = torch.arange(images.size(axis), device=images.device, dtype=torch.float32)
    return F.normalize((math.pi / images.size(axis) * steps[:, None] * (steps + 0.5)).cos())


def dct(images: Tensor, inverse: bool = False) -> Tensor:
    """The orthonormal cosine transform over colour, height and width."""
    matrices = (_dct_matrix(images, axis) for axis in (1, 2, 3))
    colours, down, across = (matrix.t() if inverse else matrix for matrix in matrices)
    return down @ torch.einsum("dc,bchw->bdhw", colours, images.float()) @ across.t()


@lru_cache(16)
@torch.inference_mode(False)
def natural_power(shape: torch.Size, device: torch.device) -> Tensor:
    """The mean square of the `dct` of natural images, of this shape: (channels, height, width)."""
    channels, height, width = shape
    down, across = (torch.arange(size, dtype=torch.float32, device=device) for size in (height, width))
    falloff = height * width / down[:, None].hypot(across).clamp_min(1) ** EXPONENT
    return torch.stack([falloff * POWER[min(axis, 2)] for axis in range(channels)])


def restoring_gain(spectrum: Tensor) -> Tensor:
    """By frequency: what takes images to the natural power, if they have `spectrum` times that."""
    width, excess = spectrum.shape[2], (spectrum + 1e-6).log()
    excess[:, 0, 0] = excess[:, 0, min(1, width - 1)]  # the mean colour obeys no such law
    excess = F.avg_pool2d(excess, 5, stride=1, padding=2, count_include_pad=False)
    gain = (-excess / 2).exp().clamp(max=MOST_GAIN)
    gain[:, 0, 0] = 1
    return gain


def restored(coefficients: Tensor, gain: Tensor) -> Tensor:
    """From the `dct` of the images."""
    return smoothed(dct(coefficients * gain, inverse=True).float().clamp(0, 1))


def frozen_view(images: Tensor, gain: Tensor | None) -> Tensor:
    """The restored view with this gain or, with none, the despeckled view. It takes single images of any size."""
    if gain is None:
        return despeckled(images)
    # The zero lets torch.fx follow the gain when it traces a loaded export again.
    fitted = F.interpolate(gain.float()[None] + images.new_zeros(()), (images.size(2), images.size(3)))
    return restored(dct(images), fitted[:, : images.size(1)]).type_as(images)


def as_viewed_by(network: nn.Module, images: Tensor) -> Tensor:
    """A network whose statistics are of a view has that view's gain as its attribute `VIEW`: empty for despeckling."""
    gain = vars(network).get(VIEW)
    return images if gain is None else frozen_view(images, gain.to(images.device) if gain.numel() else None)


class _FirstLayer(nn.Module):
    def __init__(self, gain: Tensor, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        self.register_buffer("gain", gain.to(mean.device) if gain.numel() else None)
        self.register_buffer("mean", mean.clone())
        self.register_buffer("std", std.clone())

    def forward(self, batch: Any) -> Tensor:
        own: Any = self
        return ((frozen_view(batch * own.std + own.mean, own.gain) - own.mean) / own.std).type_as(batch)


def as_layer(gain: Tensor, mean: Tensor, std: Tensor) -> nn.Module:
    """The view for batches that are normalised by this mean and std, made of torch's own parts."""
    tracer = fx.Tracer()
    tracer.proxy_buffer_attributes = True
    layer = _FirstLayer(gain, mean, std)
    return fx.GraphModule(layer, tracer.trace(layer))
