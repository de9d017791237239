"""RMT and SANTA, which both contrast features with the source classes' prototypes."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.augment import cotta_view
from tta_plugins.core.averaging import frozen_copy, move_towards, weights_and_biases
from tta_plugins.core.features import FeatureMethod, same_draws
from tta_plugins.core.losses import cross_entropy, symmetric_cross_entropy
from tta_plugins.core.norm import norm_parameters, use_batch_statistics
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim
from tta_plugins.core.state import keeping
from tta_plugins.declarations import TEACHER_MOMENTUM, option, register
from tta_plugins.errors import UserError

Labelled = Iterable[tuple[Tensor, Tensor]]


class PrototypeContrast(FeatureMethod):
    """A prototype is the mean feature of a class."""

    temperature = option("CONTRAST.TEMPERATURE", 0.1, above=0)
    projection = option("CONTRAST.PROJECTION_DIM", 128, low=0)
    needs_source_labels = True

    def __init__(self, model: nn.Module, source: Labelled = (), **options: Any) -> None:
        super().__init__(model, **options)
        size = self.projection
        use_batch_statistics(model)
        self.prototypes = nn.Buffer(self._class_means(source))
        with same_draws():
            layers = [nn.Linear(self.width, size), nn.ReLU(), nn.Linear(size, size)] if size else []
        self.projector = nn.Sequential(*layers).to(self.prototypes.device)

    @torch.no_grad()
    def _class_means(self, source: Labelled) -> Tensor:
        """Of the classes that the source images hold."""
        sums = torch.zeros(self.classes, self.width, device=self.model.mean.device)
        counts = torch.zeros_like(sums[:, 0])
        for images, labels in source:
            if not 0 <= labels.min() <= labels.max() < self.classes:
                raise UserError(f"The source images have labels outside 0 to {self.classes - 1}.")
            sums.index_add_(0, labels, self.embed(images)[0])
            counts.index_add_(0, labels, torch.ones_like(labels, dtype=counts.dtype))
        if not counts.any():
            raise UserError("This method needs clean images with their labels.")
        return (sums / counts[:, None])[counts > 0]

    def contrast(self, features: Tensor, augmented: Tensor) -> Tensor:
        """Each image, its augmentation and its nearest prototype attract each other, and repel all the others."""
        nearest = (features.detach() @ F.normalize(self.prototypes.float()).T).argmax(1)
        points = F.normalize(self.projector(torch.cat([self.prototypes[nearest], features, augmented])).float())
        places = torch.arange(len(points), device=points.device)
        itself, same_image = places[:, None] == places, (places[:, None] - places) % len(features) == 0
        log_probs = (points @ points.T / self.temperature).float().masked_fill(itself, -torch.inf).log_softmax(1)
        return -log_probs[same_image & ~itself].mean()


@register("rmt", "RMT", defaults={"SOURCE.NUM_SAMPLES": -1})
@keeping("replayed")
class RMT(PrototypeContrast):
    """A mean teacher with contrast and source replay (Döbler et al., 2023). Both networks' logits are summed.

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
        source: Clean batches, each a pair of images and labels.
        temperature: Of the contrastive loss.
        projection: The width of the projector for that loss, or 0 for none.
        contrast_weight: Of the contrastive loss.
        replay_weight: Of the cross-entropy on a clean batch.
        teacher_weight: Of the loss to the teacher.
        warm_up: Clean images that it trains on before the stream.
        teacher_momentum: The share of its own weights that the teacher keeps at each step.
    """

    replay_weight = option("RMT.LAMBDA_CE_SRC", 1.0, low=0)
    teacher_weight = option("RMT.LAMBDA_CE_TRG", 1.0, low=0)
    contrast_weight = option("RMT.LAMBDA_CONT", 1.0, low=0)
    warm_up = option("RMT.NUM_SAMPLES_WARM_UP", 50_000, low=0)
    teacher_momentum = TEACHER_MOMENTUM

    def __init__(self, model: nn.Module, optim: Optim = DATA_SETS_OPTIM, source: Labelled = (), **options: Any) -> None:
        batches = source if isinstance(source, Sequence) else list(source)
        super().__init__(model, batches, **options)
        self.source, self.replayed = batches, 0
        self.teacher = frozen_copy(self.model)
        self.optimizer = optim([*weights_and_biases(model), *self.projector.parameters()])
        self._warm_up(self.warm_up // len(batches[0][0]))

    def _source_batch(self) -> list[Tensor]:
        self.replayed += 1
        return [part.to(self.prototypes.device) for part in self.source[(self.replayed - 1) % len(self.source)]]

    def _update_teacher(self) -> None:
        move_towards(self.teacher.parameters(), self.model.parameters(), 1 - self.teacher_momentum)

    @torch.enable_grad()
    def _warm_up(self, steps: int) -> None:
        for step in range(steps):
            images, _ = self._source_batch()
            loss = symmetric_cross_entropy(self.model(images), self.teacher(images)).mean()
            self.optimizer.minimise(loss, lr_factor=(step + 1) / steps)
            self._update_teacher()

    def predict(self, images: Tensor) -> Tensor:
        return self.model(images).float() + self.teacher(images).float()

    def adapt(self, images: Tensor) -> Tensor:
        target = self.teacher(images).float()
        (features, logits), (other_features, other_logits) = self.embed(images), self.embed(cotta_view(images))
        teaching = (symmetric_cross_entropy(logits, target) + symmetric_cross_entropy(other_logits, target)).mean() / 2
        loss = self.teacher_weight * teaching + self.contrast_weight * self.contrast(features, other_features)
        self.optimizer.backward(loss)
        if self.replay_weight:
            clean, labels = self._source_batch()
            replay = self.replay_weight * F.cross_entropy(self.model(clean).float(), labels)
            self.optimizer.accumulate(replay)
            loss = loss + replay
        self.optimizer.apply_gradients(loss)
        self._update_teacher()
        return logits + target


@register("santa", "SANTA", defaults={"SOURCE.NUM_SAMPLES": -1})
class SANTA(PrototypeContrast):
    """Trains the norm layers to agree with the source model, with contrast (Chakrabarty et al., TMLR 2023).

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
        source: Clean batches, each a pair of images and labels.
        temperature: Of the contrastive loss.
        projection: The width of the projector for that loss, or 0 for none.
        contrast_weight: Of the contrastive loss.
        anchor_weight: Of the loss to the source model.
    """

    anchor_weight = option("SANTA.LAMBDA_CE_TRG", 1.0, low=0)
    contrast_weight = option("SANTA.LAMBDA_CONT", 1.0, low=0)

    def __init__(self, model: nn.Module, optim: Optim = DATA_SETS_OPTIM, source: Labelled = (), **options: Any) -> None:
        super().__init__(model, source, **options)
        self.anchor = frozen_copy(self.model)
        self.optimizer = optim([*norm_parameters(model), *self.projector.parameters()])

    def adapt(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            anchored = self.anchor(images)
        (features, logits), (other_features, other_logits) = self.embed(images), self.embed(cotta_view(images))
        # The anchor is inside the logarithm.
        anchoring = (cross_entropy(anchored, logits) + cross_entropy(anchored, other_logits)).mean() / 2
        contrast = self.contrast(features, other_features)
        self.optimizer.minimise(self.anchor_weight * anchoring + self.contrast_weight * contrast)
        return logits
