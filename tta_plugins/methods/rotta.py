"""RoTTA: slow statistics and a mean teacher over a balanced memory (Yuan et al., 2023, arXiv:2303.13899)."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.core.augment import cotta_view
from tta_plugins.core.averaging import frozen_copy, move_towards, overwrite
from tta_plugins.core.kept import KeptImages
from tta_plugins.core.losses import cross_entropy, entropy
from tta_plugins.core.model_method import ModelMethod
from tta_plugins.core.norm import BatchNorm, blend, moments, norm_parameters, normalise, stored, use_statistics, using
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim
from tta_plugins.core.state import keeping
from tta_plugins.declarations import option, register


class MemoryBank(KeptImages):
    """A class-balanced store that prefers recent and certain samples. A note is a label, uncertainty and arrival."""

    def __init__(self, capacity: int, age_weight: float, uncertainty_weight: float) -> None:
        super().__init__()
        self.capacity, self.age_weight, self.uncertainty_weight = capacity, age_weight, uncertainty_weight

    def ages(self, now: int) -> list[float]:
        return [(now - arrival) / self.capacity for _, (_, _, arrival) in self.items]

    def _staleness(self, age: float, uncertainty: float) -> float:
        return self.age_weight / (1 + math.exp(-age)) + self.uncertainty_weight * uncertainty

    def offer(self, image: Tensor, label: int, uncertainty: float, now: int, classes: int) -> None:
        """Keep the sample if there is room, or if it beats the stalest one of a class that can spare it."""
        notes = [note for _, note in self.items]
        counts = Counter(own for own, _, _ in notes)
        if counts[label] >= self.capacity / classes:
            crowded = {label}
        elif len(notes) >= self.capacity:
            fullest = max(counts.values())
            crowded = {name for name, count in counts.items() if count == fullest}
        else:
            crowded = set()
        rivals = {
            index: self._staleness(age, its_uncertainty)
            for index, ((its_label, its_uncertainty, _), age) in enumerate(zip(notes, self.ages(now), strict=True))
            if its_label in crowded
        }
        if rivals and max(rivals.values()) > self._staleness(0, uncertainty):
            del self.items[max(rivals, key=rivals.__getitem__)]
        elif rivals:
            return
        self.items.append((image.clone(), (label, uncertainty, now)))


@dataclass
class SlowStatistics:
    """Moves the stored statistics towards the batch's, and passes the gradient through the batch's share."""

    rate: float

    def __call__(self, layer: BatchNorm, features: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            overwrite(stored(layer), blend(layer, moments(features), self.rate))
            return normalise(layer, features, *stored(layer))
        others = [0, *range(2, features.dim())]
        batch_mean = features.float().mean(others, keepdim=True)
        batch_variance = (features - batch_mean).square().mean(others)
        mean, variance = blend(layer, (batch_mean.flatten(), batch_variance), self.rate)
        overwrite(stored(layer), (mean, variance))
        scale = (variance + layer.eps).rsqrt() * (layer.weight if layer.affine else 1)
        shift = (layer.bias if layer.affine else 0) - mean * scale
        return torch.addcmul(shift.view_as(batch_mean), features, scale.view_as(batch_mean))


@register("rotta", "RoTTA")
@keeping("seen")
class RoTTA(ModelMethod):
    """Slow statistics and a mean teacher, trained on a class-balanced memory of images (Yuan et al., 2023).

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
        memory_size: In images.
        update_every: It takes a step after this many images.
        teacher_rate: How far the teacher moves towards the student at a step.
        statistics_rate: How far BatchNorm's statistics move towards the memory's.
        age_weight: How much its age speaks against keeping an image.
        uncertainty_weight: How much its entropy does.
    """

    memory_size = option("ROTTA.MEMORY_SIZE", 64, low=1)
    update_every = option("ROTTA.UPDATE_FREQUENCY", 64, low=1)
    teacher_rate = option("ROTTA.NU", 0.001, low=0, high=1)
    statistics_rate = option("ROTTA.ALPHA", 0.05, low=0, high=1)
    age_weight = option("ROTTA.LAMBDA_T", 1.0, low=0)
    uncertainty_weight = option("ROTTA.LAMBDA_U", 1.0, low=0)

    def __init__(self, model: nn.Module, optim: Optim = DATA_SETS_OPTIM, **options: Any) -> None:
        super().__init__(model, **options)
        self.teacher = frozen_copy(model)
        self.statistics = SlowStatistics(self.statistics_rate)
        use_statistics(model, self.statistics)
        self.optimizer = optim(norm_parameters(model))
        self.memory = MemoryBank(self.memory_size, self.age_weight, self.uncertainty_weight)
        self.least_images = self.update_every
        self.seen = 0

    def networks(self) -> list[nn.Module]:
        return [self.teacher]

    def predict(self, images: Tensor) -> Tensor:
        return self.teacher(images).float()

    def _learn_from_memory(self, like: Tensor) -> None:
        images = self.memory.batch(like)
        ages = torch.tensor(self.memory.ages(self.seen), device=like.device)
        with torch.no_grad(), using(self.statistics, self.teacher):
            target = self.teacher(images)
        self.optimizer.minimise((cross_entropy(self.model(cotta_view(images)), target) * (-ages).sigmoid()).mean())
        move_towards(self.teacher.parameters(), self.model.parameters(), self.teacher_rate)

    def adapt(self, images: Tensor) -> Tensor:
        logits = self.predict(images)
        classes = logits.shape[1]
        uncertainties = (entropy(logits) / math.log(classes)).tolist()
        for image, label, uncertainty in zip(images, logits.argmax(1).tolist(), uncertainties, strict=True):
            self.memory.offer(image, label, uncertainty, self.seen, classes)
            self.seen += 1
            if self.seen % self.update_every == 0:
                self._learn_from_memory(images)
        return logits
