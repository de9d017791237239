"""Augmentations of whole batches in [0, 1], on the batch's own device."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as vision


def uniform(low: float, high: float, count: int = 1, like: Tensor | None = None) -> Tensor:
    return torch.empty(count, device=None if like is None else like.device).uniform_(low, high)


def warp(images: Tensor, rows: list[list[Tensor]], padding: str) -> Tensor:
    """Resample through 2x3 matrices, given entry by entry, that map centred output pixels to input pixels."""
    count, _, height, width = images.shape
    across = torch.arange(width, device=images.device).view(1, 1, -1) - (width - 1) / 2
    down = torch.arange(height, device=images.device).view(1, -1, 1) - (height - 1) / 2
    axes = []
    for row, size in zip(rows, (width, height), strict=True):
        from_across, from_down, shift = (entry.view(-1, 1, 1) for entry in row)
        axes.append((from_across * across + from_down * down + shift) * (2 / max(size - 1, 1)))
    grid = torch.stack(axes, dim=3).expand(count, -1, -1, -1).to(images.dtype)
    return F.grid_sample(images, grid, padding_mode=padding, align_corners=True)


def random_affine(images: Tensor, draws: int, shift: float, padding: str, flip: bool = True) -> Tensor:
    """Flip, rotate to 15 degrees, scale to 10% and move by up to `shift` of the size; `draws` is 1 or one per image."""
    angle = uniform(-1, 1, draws, images) * math.radians(15)
    scale = uniform(0.9, 1.1, draws, images)
    mirror = 1 - 2.0 * flip * (uniform(0, 1, draws, images) < 0.5)
    cos, sin = angle.cos() / scale, angle.sin() / scale
    down, across = (uniform(-shift, shift, draws, images) * size for size in images.shape[2:])
    if draws == 1:  # torchvision, which CoTTA calls, moves by whole pixels
        down, across = down.round(), across.round()
    return warp(images, [[cos * mirror, -sin, across], [sin * mirror, cos, down]], padding)


def per_image_view(images: Tensor, flip: bool) -> Tensor:
    """A new affine map, saturation, contrast and brightness for each image, with no wait for the device."""

    def factor(spread: float) -> Tensor:
        return uniform(1 - spread, 1 + spread, len(images), images).view(-1, 1, 1, 1).to(images.dtype)

    images = random_affine(images, len(images), shift=0.075, padding="reflection", flip=flip)
    images = images.mean(1, keepdim=True).lerp(images, factor(0.5))
    images = images.mean((1, 2, 3), keepdim=True).lerp(images, factor(0.3))
    return (images * factor(0.3)).clamp_(0, 1)


_JITTER: list[tuple[Any, float, float]] = [
    (vision.adjust_brightness, 0.6, 1.4),
    (vision.adjust_contrast, 0.7, 1.3),
    (vision.adjust_saturation, 0.5, 1.5),
    (vision.adjust_hue, -0.06, 0.06),
    (vision.adjust_gamma, 0.7, 1.3),
]


def as_pictures(images: Tensor) -> Tensor:
    """torchvision takes one channel or three. Any other number of channels become that many grey pictures."""
    return images if images.shape[-3] in (1, 3) else images.unsqueeze(-3)


def cotta_view(images: Tensor, padding: str = "border", degrade: bool = True) -> Tensor:
    """CoTTA's augmentation, one draw for the whole batch. ROID reflects at the edges, and adds no blur or noise."""
    pictures = as_pictures(images.contiguous())  # torchvision's colour kernels are far slower with channels last
    for index in torch.randperm(len(_JITTER)).tolist():
        adjust, low, high = _JITTER[index]
        pictures = adjust(pictures, uniform(low, high).item())
    images = random_affine(pictures.reshape(images.shape), 1, shift=1 / 8, padding=padding)
    if degrade:
        images = vision.gaussian_blur(images, [5, 5], [uniform(0.001, 0.5).item()]).to(pictures.dtype)
        images = images + 0.005 * torch.randn_like(images)
    return images.clamp(0, 1)


def flipped_at_random(images: Tensor) -> Tensor:
    return images.flip(3).where(uniform(0, 1, len(images), images).view(-1, 1, 1, 1) < 0.5, images)


def shifted_view(images: Tensor, flip: bool) -> Tensor:
    """Each image moved by whole pixels, up to an eighth of its side. Resampling would smooth its noise away."""
    height, width = images.shape[2:]
    most = min(height, width) // 8
    padded = F.pad(flipped_at_random(images) if flip else images, [most] * 4, mode="reflect")
    corners = torch.randint(2 * most + 1, (len(images), 2)).tolist()
    crops = [x[:, top : top + height, left : left + width] for x, (top, left) in zip(padded, corners, strict=True)]
    return torch.stack(crops)


def moco_view(images: Tensor, crop: bool) -> Tensor:
    """MoCo v2's augmentation, with a new draw for each image."""
    kernel = min(13, 2 * min(images.shape[2:]) - 1)
    cropping = [v2.RandomResizedCrop(images.shape[2:], scale=(0.2, 1.0))] if crop else []
    jitter = v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8)
    blur = v2.RandomApply([v2.GaussianBlur(kernel, (0.1, 2.0))], 0.5)
    augment = v2.Compose([*cropping, jitter, v2.RandomGrayscale(0.2), blur])
    views = [augment(as_pictures(image)).to(images).reshape(image.shape) for image in images.contiguous()]
    return flipped_at_random(torch.stack(views))


def in_one_size(batches: Sequence[Tensor], size: tuple[int, ...] | None = None) -> Tensor:
    """By default the commonest size. The nearest pixel is taken, since averaging would smooth a corruption away."""
    size = size or Counter(batch.shape[2:] for batch in batches for _ in range(len(batch))).most_common(1)[0][0]
    return torch.cat([x if x.shape[2:] == size else F.interpolate(x, size, mode="nearest-exact") for x in batches])
