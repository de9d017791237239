"""CoTTA: a mean teacher over augmented views, with stochastic restore (Wang et al., 2022, arXiv:2203.13591)."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.core import losses
from tta_plugins.core.augment import cotta_view
from tta_plugins.core.averaging import frozen_copy, move_towards, weights_and_biases
from tta_plugins.core.method import ModelMethod
from tta_plugins.core.norm import use_batch_statistics
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim
from tta_plugins.declarations import TEACHER_MOMENTUM, option, register
from tta_plugins.errors import UserError


@torch.no_grad()
def threshold_of(model: nn.Module, source: Iterable[Tensor]) -> float:
    """Its authors' rule: the 5% quantile of the source model's confidence on clean images, less 0.05."""
    confidences = [model(images).float().softmax(1).amax(1) for images in source]
    if not confidences:
        raise UserError("COTTA.AP auto needs clean images.")
    return torch.cat(confidences).quantile(0.05).item() - 0.05


@register("cotta", "CoTTA")
class CoTTA(ModelMethod):
    teacher_momentum = TEACHER_MOMENTUM
    restore = option("COTTA.RST", 0.01, low=0, high=1)
    confidence: float | str = option("COTTA.AP", 0.92, low=0, high=1, per_member=True)
    loss = option("COTTA.LOSS", "cross_entropy", choices=("cross_entropy", "symmetric"))
    views = option("TEST.N_AUGMENTATIONS", 32, low=1)

    def __init__(
        self, model: nn.Module, optim: Optim = DATA_SETS_OPTIM, source: Iterable[Tensor] = (), **options: Any
    ) -> None:
        super().__init__(model, **options)
        if isinstance(self.confidence, str):
            self.confidence = threshold_of(model, source)
            logging.getLogger(__name__).info("%s: COTTA.AP is %.4f.", getattr(model, "name", "CoTTA"), self.confidence)
        use_batch_statistics(model)
        self.teacher, self.anchor = frozen_copy(model), frozen_copy(model)
        self.optimizer = optim(weights_and_biases(model))
        self.distance = losses.TO_TARGET[self.loss]

    @classmethod
    def needs_source(cls, arguments: Mapping[str, Any]) -> bool:
        given = arguments.get("confidence")
        return any(isinstance(value, str) for value in (given if isinstance(given, list | tuple) else [given]))

    def networks(self) -> list[nn.Module]:
        return [self.teacher]

    def predict(self, images: Tensor) -> Tensor:
        return self.teacher(images)

    @torch.no_grad()
    def teacher_logits(self, images: Tensor) -> Tensor:
        if self.anchor(images).softmax(1).amax(1).mean() >= self.confidence:
            return self.teacher(images).float()
        return torch.stack([self.teacher(cotta_view(images)).float() for _ in range(self.views)]).mean(0)

    def adapt(self, images: Tensor) -> Tensor:
        target = self.teacher_logits(images)
        self.optimizer.minimise(self.distance(self.model(images), target).mean())
        move_towards(self.teacher.parameters(), self.model.parameters(), 1 - self.teacher_momentum)
        with torch.no_grad():
            restored = [torch.rand_like(weight).lt_(self.restore) for weight in self.optimizer.trained]
            torch._foreach_lerp_(list(self.optimizer.trained), list(weights_and_biases(self.anchor)), restored)
        return target
