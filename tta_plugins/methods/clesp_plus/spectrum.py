"""A view whose power spectrum is that of natural images, which undoes much of noise, blur and lost contrast."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from tta_plugins.methods.clesp_plus.memory import Memory
from tta_plugins.methods.parts.precision import without_autocast

# Natural images have the power pixels x POWER / frequency^EXPONENT on the three colour axes, whatever their size.
POWER, EXPONENT = (0.016, 0.001, 0.0002), 2.15
MOST_GAIN = 8.0
MOST_SIZES = 16  # of images, whose spectra are remembered


def _dct_matrix(size: int, device: torch.device) -> Tensor:
    steps = torch.arange(size, device=device, dtype=torch.float32)
    return F.normalize((math.pi / size * steps[:, None] * (steps + 0.5)).cos())


def _transform(images: Tensor, colours: Tensor, down: Tensor, across: Tensor) -> Tensor:
    return down @ torch.einsum("dc,bchw->bdhw", colours, images) @ across.T


def natural_power(channels: int, height: int, width: int, device: torch.device) -> Tensor:
    down, across = (torch.arange(size, device=device, dtype=torch.float32) for size in (height, width))
    falloff = height * width / down[:, None].hypot(across).clamp_min(1) ** EXPONENT
    return torch.stack([falloff * POWER[min(axis, 2)] for axis in range(channels)])


def with_natural_spectrum(images: Tensor, memory: Memory) -> Tensor:
    _, channels, height, width = images.shape
    with without_autocast(images):
        bases = [_dct_matrix(size, images.device) for size in (channels, height, width)]
        coefficients = _transform(images.float(), *bases)
        if sum(name.startswith("spectrum") for name in memory.values) > MOST_SIZES:
            memory.forget("spectrum")
        power = memory.mean(f"spectrum {height}x{width}", coefficients.square().mean(0), len(images))
        excess = (power / natural_power(channels, height, width, images.device) + 1e-6).log()
        excess[:, 0, 0] = excess[:, 0, min(1, width - 1)]  # the mean colour obeys no such law
        excess = F.avg_pool2d(excess, 5, stride=1, padding=2, count_include_pad=False)
        gain = (-excess / 2).exp().clamp(max=MOST_GAIN)
        gain[:, 0, 0] = 1
        return _transform(coefficients * gain, *(basis.T for basis in bases)).clamp(0, 1).to(images.dtype)
