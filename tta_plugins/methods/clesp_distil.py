"""Distillation: the answers of CLESP+ teach all the weights of each member, which then needs one pass."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.core.augment import shifted_view
from tta_plugins.core.averaging import frozen_copy, move_towards
from tta_plugins.core.ensemble import EnsembleMethod, stacked
from tta_plugins.core.kept import image_keys
from tta_plugins.core.losses import cross_entropy
from tta_plugins.core.norm import batch_norms, stored, tracking_statistics, use_statistics, using
from tta_plugins.core.optim import Optim
from tta_plugins.declarations import ENCODER, MIRROR, register
from tta_plugins.errors import UserError
from tta_plugins.methods.clesp_plus import CLESPPlus

WARM_UP, AVERAGED = 10, 20  # steps


def _weights_and_statistics(network: nn.Module) -> list[Tensor]:
    return [*network.parameters(), *(moment for layer in batch_norms(network) for moment in stored(layer))]


@register("clesp_distil", "CLESP+ distilled", revision=3)
class CLESPDistil(EnsembleMethod):
    """The answers of CLESP+ teach all the weights of each member. Moving averages of the members predict.

    Args:
        members: The students. They are trained in place.
        combine: How a call joins their outputs: "mean_logit", "mean_prob" or "vote".
        optim: The optimizer. By default, Adam at 1e-3.
        teachers: The models that CLESP+ runs on. By default, copies of the members.
        flip: Whether a mirror image keeps its class, so that it can be learned from too.
        encoder: The teacher's, as `CLESPPlus` takes it.
    """

    flip = MIRROR
    encoder: Any = ENCODER
    depends_on_batch = False
    least_images = 1

    def __init__(
        self,
        members: Iterable[nn.Module],
        optim: Optim = Optim(),
        *,
        teachers: Iterable[nn.Module] = (),
        **options: Any,
    ) -> None:
        super().__init__(members, **options)
        use_statistics(self.members, None)  # an earlier method may have switched them
        self.averages = frozen_copy(self.members)
        self.teacher = CLESPPlus(list(teachers) or frozen_copy(self.members), flip=self.flip, encoder=self.encoder)
        self.encoder = self.teacher.encoder
        self.optimizer = optim(self.members.parameters())
        self.answers: dict[str, Tensor] = {}
        self.steps = 0

    def prepare(self, images: Tensor) -> None:
        self.teacher.admit(images)

    def networks(self) -> list[nn.Module]:
        return list(self.averages)

    def predict(self, images: Tensor) -> Tensor:
        return stacked([average(images) for average in self.averages])

    def targets(self, images: Tensor) -> Tensor:
        """The teacher's logits. It is asked about each image once."""
        keys = image_keys(images)
        if new := [place for place, key in enumerate(keys) if key not in self.answers]:
            with torch.enable_grad():
                logits = self.teacher.adapt(images[new]).detach().mean(0).log_softmax(1).cpu()
            self.answers.update(zip((keys[place] for place in new), logits, strict=True))
        return torch.stack([self.answers[key].to(images.device) for key in keys])

    def learn(self, images: Tensor, targets: Tensor) -> None:
        self.steps += 1
        view, losses = shifted_view(images, self.flip), []
        for layer in batch_norms(self.members):
            layer.momentum = 1 / min(self.steps, WARM_UP)  # so that the first step replaces the source's statistics
        self.optimizer.zero_grad()
        for member in self.members:
            with using(tracking_statistics, member):
                logits = member(view)
            if logits.shape != targets.shape:
                raise UserError(f"The student has {logits.shape[-1]} classes, and its teachers {targets.shape[-1]}.")
            losses.append(cross_entropy(logits, targets).mean())
            self.optimizer.accumulate(losses[-1])
        self.optimizer.apply_gradients(torch.stack(losses).sum(), lr_factor=min(1, self.steps / WARM_UP))
        averages, students = _weights_and_statistics(self.averages), _weights_and_statistics(self.members)
        move_towards(averages, students, 1 / min(self.steps, AVERAGED))

    def adapt(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            logits = self.predict(images)
        self.learn(images, self.targets(images))
        return logits

    def get_extra_state(self) -> Any:
        return self.steps, dict(self.answers)

    def set_extra_state(self, state: Any) -> None:
        self.steps, self.answers = state[0], dict(state[1])
