"""CoTTA: a mean teacher over augmented views, with stochastic restore (Wang et al., 2022, arXiv:2203.13591)."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core import losses
from tta_plugins.core.augment import cotta_view
from tta_plugins.core.averaging import frozen_copy, move_towards, weights_and_biases
from tta_plugins.core.method import ModelMethod
from tta_plugins.core.norm import use_batch_statistics, use_statistics
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim
from tta_plugins.declarations import TEACHER_MOMENTUM, option, register
from tta_plugins.errors import UserError
from tta_plugins.models.anatomy import main_output
from tta_plugins.models.member import as_rows, logits_of

SCALES = (0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0)  # of a segmenter's views


@torch.no_grad()
def threshold_of(model: nn.Module, source: Iterable[Tensor]) -> float:
    """Its authors' rule: the 5% quantile of the source model's confidence on clean images, less 0.05."""
    confidences = [logits_of(model, images).softmax(1).amax(1) for images in source]
    if not confidences:
        raise UserError("COTTA.AP auto needs clean images.")
    return float(np.quantile(torch.cat(confidences).cpu(), 0.05)) - 0.05


@register("cotta", "CoTTA", revision=2)
class CoTTA(ModelMethod):
    teacher_momentum = TEACHER_MOMENTUM
    restore = option("COTTA.RST", 0.01, low=0, high=1)
    confidence: Any = option("COTTA.AP", 0.92, low=0, high=1, per_member=True)
    loss = option("COTTA.LOSS", "cross_entropy", choices=("cross_entropy", "symmetric"))
    views = option("TEST.N_AUGMENTATIONS", 32, low=1)
    predicts_first, segments = False, True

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

    @property
    def student(self) -> nn.Module:
        return self.model

    def start_segmenting(self) -> None:
        use_statistics(self, None)  # as its authors' code for ACDC does

    def predict(self, images: Tensor) -> Tensor:
        return logits_of(self.teacher, images)

    @torch.no_grad()
    def teacher_logits(self, images: Tensor) -> Tensor:
        confidence = logits_of(self.anchor, images).softmax(1).amax(1)
        if len(confidence) > len(images):  # each pixel is judged on its own
            return self.predict(images).where(confidence[:, None] > self.confidence, self._multi_scale(images))
        if confidence.mean() >= self.confidence:
            return self.predict(images)
        return torch.stack([self.predict(cotta_view(images)) for _ in range(self.views)]).mean(0)

    def _multi_scale(self, images: Tensor) -> Tensor:
        """The log of the teacher's mean probabilities over the scales, each also mirrored."""
        total = torch.zeros((), device=images.device)
        for scale in SCALES:
            # Some networks take only multiples of their stride.
            size = [n + -n % (32 if side % 32 == 0 else 1) for side in images.shape[2:] for n in [round(side * scale)]]
            view = F.interpolate(images, size, mode="bilinear")
            for maps in (main_output(self.teacher(view)), main_output(self.teacher(view.flip(3))).flip(3)):
                total = total + as_rows(maps, images).softmax(1)
        return (total / (2 * len(SCALES))).clamp_min(1e-12).log()

    def adapt(self, images: Tensor) -> Tensor:
        target, logits = self.teacher_logits(images), logits_of(self.model, images)
        is_per_pixel = len(logits) > len(images)
        loss = F.cross_entropy(logits, target.argmax(1)) if is_per_pixel else self.distance(logits, target).mean()
        self.optimizer.minimise(loss)
        self.log(loss=loss)
        move_towards(self.teacher.parameters(), self.model.parameters(), 1 - self.teacher_momentum)
        with torch.no_grad():
            restored = [torch.rand_like(weight).lt_(self.restore) for weight in self.optimizer.trained]
            torch._foreach_lerp_(list(self.optimizer.trained), list(weights_and_biases(self.anchor)), restored)
        return target
