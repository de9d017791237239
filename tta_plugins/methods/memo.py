"""MEMO: entropy of one image's mean prediction over its augmentations (Zhang et al., 2022, arXiv:2110.09506)."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as vision

from tta_plugins.core.augment import as_pictures, uniform, warp
from tta_plugins.core.losses import entropy
from tta_plugins.core.model_method import ModelMethod
from tta_plugins.core.norm import blended_statistics, use_statistics
from tta_plugins.core.optim import Optim
from tta_plugins.declarations import BATCH_ALPHA, option, register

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


@register("memo", "MEMO")
class MEMO(ModelMethod):
    """Minimises the entropy of one image's mean prediction over its augmentations (Zhang et al., 2022).

    It predicts each image after learning from it. Its standard protocol also resets before each one.

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, SGD at 5e-3.
        views: The number of augmentations.
        batch_share: Their fraction in BatchNorm's statistics.
    """

    views = option("TEST.N_AUGMENTATIONS", 32, low=1)
    batch_share = BATCH_ALPHA
    depends_on_batch = False
    predicts_first = False

    def __init__(self, model: nn.Module, optim: Optim = Optim("SGD", 5e-3), **options: Any) -> None:
        super().__init__(model, **options)
        use_statistics(model, partial(blended_statistics, self.batch_share))
        self.optimizer = optim(model.parameters())

    def predict(self, images: Tensor) -> Tensor:
        return torch.cat([self.model(image[None]) for image in images])

    def adapt(self, images: Tensor) -> Tensor:
        predictions = []
        for image in images:
            log_probs = self.model(augmix_views(image, self.views)).float().log_softmax(1)
            self.optimizer.minimise(entropy(log_probs.logsumexp(0)))
            with torch.no_grad():
                predictions.append(self.predict(image[None]))
        return torch.cat(predictions)

    def answers_after_learning(self, batch_size: int) -> bool:
        return batch_size == 1
