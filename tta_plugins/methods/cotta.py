"""CoTTA: a mean teacher over augmented views, with stochastic restore (Wang et al., 2022, arXiv:2203.13591)."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.errors import UserError
from tta_plugins.methods.base import ModelMethod
from tta_plugins.methods.parts import losses
from tta_plugins.methods.parts.augment import cotta_view
from tta_plugins.methods.parts.averaging import frozen_copy, move_towards, weights_and_biases
from tta_plugins.methods.parts.norm_layers import use_batch_statistics, use_statistics
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.methods.parts.shared_options import TEACHER_MOMENTUM, VIEWS
from tta_plugins.options import Option


@torch.no_grad()
def threshold_of(model: nn.Module, source: Iterable[Tensor]) -> float:
    """Its authors' rule: the 5% quantile of the source model's confidence on clean images, less 0.05."""
    confidences = [model(images).float().softmax(1).amax(1) for images in source]
    if not confidences:
        raise UserError("COTTA.AP auto needs clean images.")
    return torch.cat(confidences).quantile(0.05).item() - 0.05


class CoTTA(ModelMethod):
    options = {
        "teacher_momentum": TEACHER_MOMENTUM,
        "restore": Option("COTTA.RST", low=0, high=1),
        "confidence": Option("COTTA.AP", low=0, high=1, per_member=True),
        "loss": Option("COTTA.LOSS", choices=("cross_entropy", "symmetric")),
        "views": VIEWS,
    }

    def __init__(
        self,
        model: nn.Module,
        optim: Optim = Optim(),
        teacher_momentum: float = 0.999,
        restore: float = 0.01,
        confidence: float | str = 0.92,
        loss: str = "cross_entropy",
        views: int = 32,
        source: Iterable[Tensor] = (),
    ) -> None:
        super().__init__(model)
        if isinstance(confidence, str):
            use_statistics(model, None)  # an earlier method may have switched them
            confidence = threshold_of(model, source)
            self.worked_out = f"COTTA.AP is {confidence:.4f}."
        use_batch_statistics(model)
        self.teacher, self.anchor = frozen_copy(model), frozen_copy(model)
        self.optimizer = optim(weights_and_biases(model))
        self.teacher_momentum, self.restore, self.confidence, self.views = teacher_momentum, restore, confidence, views
        self.loss = losses.TO_TARGET[loss]

    @classmethod
    def needs_source(cls, arguments: Mapping[str, Any]) -> bool:
        given = arguments.get("confidence")
        return any(isinstance(value, str) for value in (given if isinstance(given, list | tuple) else [given]))

    def networks(self) -> list[nn.Module]:
        return [self.teacher]

    def predict(self, images: Tensor) -> Tensor:
        return self.teacher(images)

    @torch.no_grad()
    def _target(self, images: Tensor) -> Tensor:
        if self.anchor(images).softmax(1).amax(1).mean() >= self.confidence:
            return self.teacher(images).float()
        return torch.stack([self.teacher(cotta_view(images)).float() for _ in range(self.views)]).mean(0)

    def adapt(self, images: Tensor) -> Tensor:
        target = self._target(images)
        self.optimizer.minimise(self.loss(self.model(images), target).mean())
        move_towards(self.teacher.parameters(), self.model.parameters(), 1 - self.teacher_momentum)
        with torch.no_grad():
            restored = [torch.rand_like(weight).lt_(self.restore) for weight in self.optimizer.trained]
            torch._foreach_lerp_(list(self.optimizer.trained), list(weights_and_biases(self.anchor)), restored)
        return target
