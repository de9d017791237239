"""RoTTA: slow statistics and a mean teacher over a balanced memory (Yuan et al., 2023, arXiv:2303.13899)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tta_plugins.methods.base import ModelMethod
from tta_plugins.methods.parts.augment import cotta_view
from tta_plugins.methods.parts.averaging import frozen_copy, move_towards, overwrite
from tta_plugins.methods.parts.losses import cross_entropy, entropy
from tta_plugins.methods.parts.memory_bank import MemoryBank
from tta_plugins.methods.parts.norm_layers import (
    BatchNorm,
    blend,
    moments,
    norm_parameters,
    normalise,
    stored,
    use_statistics,
)
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.methods.parts.sizes import in_one_size
from tta_plugins.options import Option


@dataclass
class _SlowStatistics:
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


class RoTTA(ModelMethod):
    options = {
        "memory_size": Option("ROTTA.MEMORY_SIZE", low=1),
        "update_every": Option("ROTTA.UPDATE_FREQUENCY", low=1),
        "teacher_rate": Option("ROTTA.NU", low=0, high=1),
        "statistics_rate": Option("ROTTA.ALPHA", low=0, high=1),
        "age_weight": Option("ROTTA.LAMBDA_T", low=0),
        "uncertainty_weight": Option("ROTTA.LAMBDA_U", low=0),
    }

    def __init__(
        self,
        model: nn.Module,
        optim: Optim = Optim(),
        memory_size: int = 64,
        update_every: int = 64,
        teacher_rate: float = 0.001,
        statistics_rate: float = 0.05,
        age_weight: float = 1.0,
        uncertainty_weight: float = 1.0,
    ) -> None:
        super().__init__(model)
        use_statistics(model, None)  # an earlier method may have switched them
        self.teacher = frozen_copy(model)
        self.statistics = _SlowStatistics(statistics_rate)
        use_statistics(model, self.statistics)
        self.optimizer = optim(norm_parameters(model))
        self.memory = MemoryBank(memory_size, age_weight, uncertainty_weight)
        self.update_every, self.teacher_rate = update_every, teacher_rate

    def networks(self) -> list[nn.Module]:
        return [self.teacher]

    def predict(self, images: Tensor) -> Tensor:
        return self.teacher(images).float()

    def _learn_from_memory(self, device: torch.device) -> None:
        images = in_one_size([item["image"][None].to(device) for item in self.memory.items])
        ages = torch.tensor([self.memory.age(item) for item in self.memory.items], device=device)
        use_statistics(self.teacher, self.statistics)
        with torch.no_grad():
            target = self.teacher(images)
        use_statistics(self.teacher, None)
        self.optimizer.minimise((cross_entropy(self.model(cotta_view(images)), target) * (-ages).sigmoid()).mean())
        move_towards(self.teacher.parameters(), self.model.parameters(), self.teacher_rate)

    def adapt(self, images: Tensor) -> Tensor:
        logits = self.predict(images)
        classes = logits.shape[1]
        uncertainties = (entropy(logits) / math.log(classes)).tolist()
        for image, label, uncertainty in zip(images, logits.argmax(1).tolist(), uncertainties, strict=True):
            self.memory.offer(image, label, uncertainty, classes)
            if self.memory.seen % self.update_every == 0:
                self._learn_from_memory(images.device)
        return logits
