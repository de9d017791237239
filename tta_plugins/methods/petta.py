"""PeTTA: RoTTA's memory and teacher, held back as the features drift (Hoang et al., 2024, arXiv:2311.18193)."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.augment import cotta_view
from tta_plugins.core.averaging import frozen_copy, move_towards
from tta_plugins.core.features import FeatureMethod
from tta_plugins.core.losses import cross_entropy, entropy, symmetric_cross_entropy
from tta_plugins.core.norm import norm_parameters, use_statistics, using
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim, without_autocast
from tta_plugins.core.state import keeping
from tta_plugins.declarations import option, register
from tta_plugins.errors import UserError
from tta_plugins.methods.rotta import MemoryBank, RoTTA, SlowStatistics

_RATE_OF_MEANS = 0.05


@register("petta", "PeTTA", defaults={"SOURCE.NUM_SAMPLES": -1})
@keeping("seen")
class PeTTA(FeatureMethod):
    """A mean teacher that learns more slowly, and nearer the source, the further the classes' features have drifted.

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
        source: Clean batches without labels, for the mean and variance of each class's features.
        memory_size: In images.
        statistics_rate: How far BatchNorm's statistics move towards the memory's.
        age_weight: How much its age speaks against keeping an image.
        uncertainty_weight: How much its entropy does.
        teacher_rate: How far the teacher moves towards the student at a step, while nothing has drifted.
        pull: The weight of the cosine to the source's weights, once all has drifted.
        anchor_weight: Of the cross-entropy to the source's answers.
        loss: To the teacher's answers: "symmetric" or "cross_entropy".
    """

    memory_size, statistics_rate = RoTTA.memory_size, RoTTA.statistics_rate
    age_weight, uncertainty_weight = RoTTA.age_weight, RoTTA.uncertainty_weight
    teacher_rate = option("PETTA.ALPHA_0", 0.001, low=0, high=1)
    pull = option("PETTA.LAMBDA_0", 10.0, low=0)
    anchor_weight = option("PETTA.AL_WGT", 1.0, low=0)
    loss = option("PETTA.LOSS", "symmetric", choices=("symmetric", "cross_entropy"))
    least_images = 1

    def __init__(
        self, model: nn.Module, optim: Optim = DATA_SETS_OPTIM, source: Iterable[Tensor] = (), **options: Any
    ) -> None:
        super().__init__(model, **options)
        self.teacher, self.anchor = frozen_copy(self.model), frozen_copy(self.model)
        self._measure_classes(source)
        self.statistics = SlowStatistics(self.statistics_rate)
        use_statistics(model, self.statistics)
        self.optimizer = optim(norm_parameters(model))
        self.memory = MemoryBank(self.memory_size, self.age_weight, self.uncertainty_weight)
        self.seen = 0

    @classmethod
    def needs_source(cls, arguments: Mapping[str, Any]) -> bool:
        return True

    def _members_of_classes(self, logits: Tensor) -> Tensor:
        """(classes, images), with a 1 for each image's predicted class."""
        return F.one_hot(logits.argmax(1), logits.shape[1]).T.float()

    @torch.no_grad()
    def _measure_classes(self, source: Iterable[Tensor]) -> None:
        sums: Any = 0
        for features, logits in map(self.embed, source):
            powers = torch.stack([features**0, features, features**2])
            sums = sums + (self._members_of_classes(logits) @ powers).cpu().double()
        if not torch.is_tensor(sums):
            raise UserError("PeTTA needs clean images, to measure the features of each class.")
        counts, means, squares = sums[0], *(sums[1:] / sums[0].clamp_min(1))
        variances = (squares - means**2).clamp_min(0) * counts / (counts - 1)
        self.source_means = nn.Buffer(means.to(features))
        self.source_variances = nn.Buffer(variances.where(counts > 1, torch.inf).to(features))
        self.means = nn.Buffer(self.source_means.clone())

    def networks(self) -> list[nn.Module]:
        return [self.teacher]

    def predict(self, images: Tensor) -> Tensor:
        return self.teacher(images).float()

    def _drift(self, features: Tensor, logits: Tensor) -> float:
        """From 0 to 1, over the batch's classes. Their running means then move on."""
        members = self._members_of_classes(logits)
        counts = members.sum(1, keepdim=True)
        measured = (counts > 0) * self.source_variances.isfinite()  # a class may be too rare in the source
        gaps = (self.means - self.source_means).square() / (self.source_variances + 1e-6)
        with without_autocast(features):
            self.means.lerp_(members @ features / counts.clamp_min(1), _RATE_OF_MEANS * (counts > 0))
        return 1 - math.exp(-(gaps * measured).sum() / measured.sum().clamp_min(1))

    def _loss(self, images: Tensor, drift: float) -> Tensor:
        with torch.no_grad(), using(self.statistics, self.teacher), using(self.statistics, self.anchor):
            target, anchored = self.teacher(images).float(), self.anchor(images).float()
        with torch.set_grad_enabled(self.loss == "symmetric"):  # under either loss, it moves the statistics
            plain = self.model(images).float()
        augmented = self.model(cotta_view(images)).float()
        taught = cross_entropy(augmented, target)
        if self.loss == "symmetric":
            taught = (symmetric_cross_entropy(plain, target) + symmetric_cross_entropy(augmented, target)) / 2
        pairs = zip(self.optimizer.trained, norm_parameters(self.anchor), strict=True)
        cosine = torch.stack([F.cosine_similarity(now.flatten(), then.flatten(), dim=0) for now, then in pairs]).mean()
        return (taught + self.anchor_weight * cross_entropy(augmented, anchored)).mean() - drift * self.pull * cosine

    def adapt(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            features, logits = self.embed(images, self.teacher)
        uncertainties = (entropy(logits) / math.log(logits.shape[1])).tolist()
        for image, label, uncertainty in zip(images, logits.argmax(1).tolist(), uncertainties, strict=True):
            self.memory.offer(image, label, uncertainty, self.seen, logits.shape[1])
            self.seen += 1
        drift = self._drift(features, logits)
        self.optimizer.minimise(loss := self._loss(self.memory.batch(images), drift))
        move_towards(self.teacher.parameters(), self.model.parameters(), (1 - drift) * self.teacher_rate)
        self.log(loss=loss, drift=drift)
        return logits
