"""AugMix (Hendrycks et al., 2020) at the mild strength that MEMO uses, for all views of one image at once."""

import torch
from torch import Tensor
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as vision

from tta_plugins.methods.parts.augment import as_pictures
from tta_plugins.utils.poses import uniform, warp

_OPERATIONS = 9  # autocontrast, equalize, posterize, solarize, rotate, two shears, two shifts


def _crop(image: Tensor) -> Tensor:
    size = tuple(image.shape[1:])
    crop = v2.RandomCrop(size, padding=4) if max(size) <= 64 else v2.RandomResizedCrop(size)
    return v2.RandomHorizontalFlip()(crop(image)).clamp(0, 1)


def _operate(views: Tensor, operation: Tensor) -> Tensor:
    """Apply to each view the operation of its number; a negative number leaves it as it is."""
    level = uniform(0.01, 0.1, len(views), views)
    sign = (uniform(0, 1, len(views), views) < 0.5) * 2.0 - 1

    def amount(number: int, size: Tensor) -> Tensor:
        return (operation == number) * sign * size

    angle = amount(4, (level * 30).floor()).deg2rad()
    across, down = (amount(number, (level * views.shape[3] / 3).floor()) for number in (7, 8))
    rows = [
        [angle.cos(), amount(5, level * 0.3) - angle.sin(), across],
        [amount(6, level * 0.3) + angle.sin(), angle.cos(), down],
    ]
    moved = warp(views - 0.5, rows, "zeros") + 0.5
    views = torch.where((operation >= 4).view(-1, 1, 1, 1), moved, views)
    threshold = ((256 - (level * 256).floor() * (operation == 3)) / 255).view(-1, 1, 1, 1)
    views = torch.where(views >= threshold, 1 - views, views)
    for number, change in enumerate((vision.autocontrast, vision.equalize, lambda x: vision.posterize(x, 4))):
        chosen = operation == number
        if chosen.any():
            changed = change(as_pictures((views[chosen] * 255).round().byte()))
            views[chosen] = changed.reshape(-1, *views.shape[1:]).to(views) / 255
    return views


def augmix_views(image: Tensor, count: int) -> Tensor:
    """`count` views, each a random crop mixed with three chains of one to three operations."""
    crops = torch.stack([_crop(image) for _ in range(count)])
    chains = crops.repeat(3, 1, 1, 1)
    depth = torch.randint(1, 4, (len(chains),), device=image.device)
    for position in range(3):
        operation = torch.randint(_OPERATIONS, depth.shape, device=image.device)
        chains = _operate(chains, operation.masked_fill(depth <= position, -1))
    weights = torch.empty(3, count, 1, 1, 1, device=image.device).exponential_()  # Dirichlet(1, 1, 1), once scaled
    mixed = (chains.unflatten(0, (3, count)) * weights / weights.sum(0)).sum(0).to(crops)
    return crops.lerp(mixed, uniform(0, 1, count, image).view(-1, 1, 1, 1).to(crops))
