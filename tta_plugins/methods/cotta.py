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
from tta_plugins.core.model_method import ModelMethod
from tta_plugins.core.norm import use_batch_statistics, use_statistics
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim
from tta_plugins.declarations import TEACHER_MOMENTUM, option, register
from tta_plugins.errors import UserError
from tta_plugins.models.member import Member
from tta_plugins.tasks.task import Task

SCALES = (0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0)  # of a segmenter's views


@torch.no_grad()
def threshold_of(model: Member, source: Iterable[Tensor]) -> float:
    """Its authors' rule: the 5% quantile of the source model's confidence on clean images, less 0.05."""
    confidences = [model.task.logits_of(model, images).softmax(1).amax(1) for images in source]
    if not confidences:
        raise UserError("COTTA.AP auto needs clean images.")
    return float(np.quantile(torch.cat(confidences).cpu(), 0.05)) - 0.05


class ForImages:
    """The recipe of its paper's classification experiments."""

    uses_batch_statistics = True

    def teacher_logits(self, cotta: "CoTTA", images: Tensor, confidence: Tensor) -> Tensor:
        if confidence.mean() >= cotta.confidence:
            return cotta.predict(images)
        return torch.stack([cotta.predict(cotta_view(images)) for _ in range(cotta.views)]).mean(0)

    def loss(self, cotta: "CoTTA", logits: Tensor, target: Tensor) -> Tensor:
        return cotta.distance(logits, target).mean()


class ForPixels(ForImages):
    """The recipe of its authors' code for ACDC: stored statistics, hard labels, and each pixel judged on its own."""

    uses_batch_statistics = False

    def teacher_logits(self, cotta: "CoTTA", images: Tensor, confidence: Tensor) -> Tensor:
        return cotta.predict(images).where(confidence[:, None] > cotta.confidence, self._multi_scale(cotta, images))

    def _multi_scale(self, cotta: "CoTTA", images: Tensor) -> Tensor:
        """The log of the teacher's mean probabilities over the scales, each also mirrored."""
        total = torch.zeros((), device=images.device)
        for scale in SCALES:
            for maps in (cotta.teacher(images, scale), cotta.teacher(images.flip(3), scale).flip(3)):
                total = total + cotta.task.as_rows(maps.float(), images).softmax(1)
        return (total / (2 * len(SCALES))).clamp_min(1e-12).log()

    def loss(self, cotta: "CoTTA", logits: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(logits, target.argmax(1))


RECIPES = {"classification": ForImages(), "segmentation": ForPixels()}  # its authors publish one for each task


@register("cotta", "CoTTA", revision=3)
class CoTTA(ModelMethod):
    """All weights learn from a mean teacher, and a few are restored at random (Wang et al., 2022).

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
        source: Clean batches, which only `confidence="auto"` needs.
        restore: The chance that a weight returns to the source's at a step.
        confidence: Where the source model is less confident than this, the teacher averages over augmentations. "auto"
            works it out on clean images.
        loss: "cross_entropy" or "symmetric".
        views: The number of those augmentations.
        teacher_momentum: The share of its own weights that the teacher keeps at each step.
    """

    teacher_momentum = TEACHER_MOMENTUM
    restore = option("COTTA.RST", 0.01, low=0, high=1)
    confidence: Any = option("COTTA.AP", 0.92, low=0, high=1, per_member=True)
    loss = option("COTTA.LOSS", "cross_entropy", choices=("cross_entropy", "symmetric"))
    views = option("TEST.N_AUGMENTATIONS", 32, low=1)
    predicts_first = False
    segments = learns_at_file_size = True

    def __init__(
        self, model: nn.Module, optim: Optim = DATA_SETS_OPTIM, source: Iterable[Tensor] = (), **options: Any
    ) -> None:
        super().__init__(model, **options)
        if isinstance(self.confidence, str):
            self.confidence = threshold_of(self.model, source)
            logging.getLogger(__name__).info("%s: COTTA.AP is %.4f.", self.model.name, self.confidence)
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

    def networks_for_skipped_batches(self) -> list[nn.Module]:
        """The student, as in Alfarra et al.'s code."""
        return [self.model]

    def set_task(self, task: Task) -> None:
        if task.name not in RECIPES:
            raise UserError(f"CoTTA has no published recipe for {task.name}.")
        super().set_task(task)
        if not RECIPES[task.name].uses_batch_statistics:
            use_statistics(self, None)

    def predict(self, images: Tensor) -> Tensor:
        return self.logits_of(self.teacher, images)

    @torch.no_grad()
    def teacher_logits(self, images: Tensor) -> Tensor:
        """The answer and the target. Where the source model is unsure, they are averaged over augmentations."""
        confidence = self.logits_of(self.anchor, images).softmax(1).amax(1)
        return RECIPES[self.task.name].teacher_logits(self, images, confidence)

    def adapt(self, images: Tensor) -> Tensor:
        target = self.teacher_logits(images)
        loss = RECIPES[self.task.name].loss(self, self.logits_of(self.model, images), target)
        self.optimizer.minimise(loss)
        self.log(loss=loss)
        move_towards(self.teacher.parameters(), self.model.parameters(), 1 - self.teacher_momentum)
        with torch.no_grad():
            restored = [torch.rand_like(weight).lt_(self.restore) for weight in self.optimizer.trained]
            torch._foreach_lerp_(list(self.optimizer.trained), list(weights_and_biases(self.anchor)), restored)
        return target
