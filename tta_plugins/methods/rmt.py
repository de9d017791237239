"""RMT: a mean teacher, contrast with prototypes, and source replay (Döbler et al., 2023, arXiv:2211.13081)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.methods.parts.augment import cotta_view
from tta_plugins.methods.parts.averaging import frozen_copy, move_towards, weights_and_biases
from tta_plugins.methods.parts.losses import symmetric_cross_entropy
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.methods.parts.prototypes import Labelled, PrototypeContrast
from tta_plugins.methods.parts.shared_options import CONTRAST_TEMPERATURE, PROJECTION_SIZE, TEACHER_MOMENTUM
from tta_plugins.options import Option


class RMT(PrototypeContrast):
    """Predicts the sum of the student's and the teacher's logits."""

    options = {
        "replay_weight": Option("RMT.LAMBDA_CE_SRC", low=0),
        "teacher_weight": Option("RMT.LAMBDA_CE_TRG", low=0),
        "contrast_weight": Option("RMT.LAMBDA_CONT", low=0),
        "warm_up": Option("RMT.NUM_SAMPLES_WARM_UP", low=0),
        "teacher_momentum": TEACHER_MOMENTUM,
        "temperature": CONTRAST_TEMPERATURE,
        "projection": PROJECTION_SIZE,
    }

    def __init__(
        self,
        model: nn.Module,
        optim: Optim = Optim(),
        source: Labelled = (),
        replay_weight: float = 1.0,
        teacher_weight: float = 1.0,
        contrast_weight: float = 1.0,
        warm_up: int = 50_000,
        teacher_momentum: float = 0.999,
        temperature: float = 0.1,
        projection: int = 128,
    ) -> None:
        batches = source if isinstance(source, Sequence) else list(source)
        super().__init__(model, batches, temperature, projection)
        self.source, self.replayed = batches, 0
        self.teacher, self.teacher_momentum = frozen_copy(self.model), teacher_momentum
        self.optimizer = optim([*weights_and_biases(model), *self.projector.parameters()])
        self.replay_weight, self.teacher_weight, self.contrast_weight = replay_weight, teacher_weight, contrast_weight
        self._warm_up(warm_up // len(batches[0][0]))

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

    def get_extra_state(self) -> Any:
        return self.replayed

    def set_extra_state(self, state: Any) -> None:
        self.replayed = state
