"""CLESP+: the members agree on a view, then teach each other balanced targets. See docs/clesp_plus.md."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.methods.base import EnsembleMethod
from tta_plugins.methods.parts import class_mix, losses, views, voting
from tta_plugins.methods.parts.augment import per_image_view
from tta_plugins.methods.parts.averaging import RunningMean, SourceWeights, move_towards
from tta_plugins.methods.parts.norm_layers import norm_parameters
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.methods.parts.view_statistics import SPAN, ViewStatistics
from tta_plugins.options import Option

LEAST_TO_LEARN = 64  # smaller batches wait until they add up to this
SKEW_RAMP = (0.04, 0.08)  # class concentrations at which a stream counts as even, and as skewed
TEMPERATURE = 0.5


class CLESPPlus(EnsembleMethod):
    """Adapts the norm layers of `members` in place. Set `flip` to False where a mirror image changes the class."""

    options = {
        "teacher": Option("CLESP_PLUS.TEACHER", choices=("mean", "paper", "self")),
        "loss": Option("CLESP_PLUS.LOSS", choices=tuple(losses.TO_TARGET)),
        "views": Option("CLESP_PLUS.VIEWS", low=1, high=3),
        "flip": Option("CLESP_PLUS.FLIP"),
        "balance": Option("CLESP_PLUS.BALANCE"),
        "augment": Option("CLESP_PLUS.AUGMENT"),
        "pull": Option("CLESP_PLUS.PULL", low=0, high=1),
        "watch_skew": Option("CLESP_PLUS.WATCH_SKEW"),
        "use_prior": Option("CLESP_PLUS.PRIOR"),
    }
    least_members = 2

    def __init__(
        self,
        members: Iterable[nn.Module],
        optim: Optim = Optim(lr=3e-3),
        *,
        combine: str | None = None,
        teacher: str = "mean",
        loss: str = "symmetric",
        views: int = 3,
        flip: bool = True,
        balance: bool = True,
        augment: bool = True,
        pull: float = 0.01,
        watch_skew: bool = True,
        use_prior: bool = True,
    ) -> None:
        super().__init__(members, combine)
        self.members.requires_grad_(False)
        self.statistics = ViewStatistics(self.members, views)
        self.optimizer = optim(parameter for member in self.members for parameter in norm_parameters(member))
        self.source = SourceWeights(self.optimizer.trained)
        self.teacher, self.views, self.flip, self.balance, self.augment = teacher, views, flip, balance, augment
        self.pull, self.watch_skew, self.use_prior = pull, watch_skew, use_prior
        self.distance = losses.TO_TARGET[loss]
        self.predicted_mix, self.target_mix, self.agreement = RunningMean(), RunningMean(), RunningMean()
        self.waiting: list[tuple[Tensor, Tensor]] = []

    def _look(self, images: Tensor, remember: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The members' logits merged over the views, the recent class mix, and how skewed that is, from 0 to 1."""
        seen = [images, views.smoothed(images, self.flip), views.despeckled(images)][: self.views]
        share = min(1.0, len(images) / SPAN)

        def member_logits(view: int, caution: Tensor | None) -> Tensor:
            with self.statistics.of_view(view, caution, remember):
                return EnsembleMethod.predict(self, seen[view])

        def recent(average: RunningMean, new: Tensor, initial: Tensor) -> Tensor:
            return average.update(new, share, initial) if remember else average.value(initial).lerp(new, share)

        # Batch statistics make any batch look even, so one view keeps the source's in the deep layers.
        probe_view = PROBE % len(seen)
        probe = member_logits(probe_view, None if self.watch_skew else images.new_zeros((), dtype=torch.float32))
        predicted = probe.mean(0).argmax(1, keepdim=True)
        mix = torch.zeros_like(probe[0]).scatter_(1, predicted, 1.0).mean(0)
        mix = recent(self.predicted_mix, mix, class_mix.uniform_like(mix))
        even, skewed = SKEW_RAMP
        concentration = class_mix.concentration(mix, samples=len(images) * (2 - share) / share)
        self.dbg = concentration
        skew = ((concentration - even) / (skewed - even)).clamp(0, 1) * self.watch_skew
        logits = torch.stack([probe if view == probe_view else member_logits(view, skew) for view in range(len(seen))])
        agreements = voting.agreement(logits).mean(1)
        return views.merge(logits, recent(self.agreement, agreements, torch.ones_like(agreements))), mix, skew

    def _with_prior(self, logits: Tensor, mix: Tensor, skew: Tensor) -> Tensor:
        return logits + self.use_prior * skew * (mix + 0.1 / len(mix)).log()

    def predict(self, images: Tensor) -> Tensor:
        return self._with_prior(*self._look(images, remember=False))

    def _targets(self, logits: Tensor) -> Tensor:
        """Target logits: one set for the ensemble, or one per member if each teaches itself."""
        if self.teacher == "paper":
            probs = voting.of_member(logits, voting.elect(logits).teacher).softmax(1)[None]
        else:
            probs = ((logits if self.teacher == "self" else logits.mean(0, keepdim=True)) / TEMPERATURE).softmax(2)
        if self.balance:
            mix, share = probs.mean(1), class_mix.batch_share(*logits.shape[1:])
            histories = self.target_mix.value(class_mix.uniform_like(mix))
            self.target_mix.update(mix, share, histories)
            probs = torch.stack([class_mix.balance(*pair, share) for pair in zip(probs, histories, strict=True)])
        return probs.clamp_min(1e-8).log()

    def _learn(self, images: Tensor, logits: Tensor, skew: Tensor) -> None:
        targets = self._targets(logits)
        students = EnsembleMethod.predict(self, per_image_view(images, self.flip) if self.augment else images)
        # A step is noisier with fewer samples per class; OPTIM.LR is for the 20 of CIFAR-10 at batch 200.
        lr_factor = math.sqrt(min(1.0, len(images) / logits.shape[2] / 20))
        self.optimizer.minimise(self.distance(students, targets).mean(), when=skew < 0.5, lr_factor=lr_factor)
        move_towards(self.optimizer.trained, self.source.values(), self.pull)

    def adapt(self, images: Tensor) -> Tensor:
        logits, mix, skew = self._look(images, remember=True)
        if len(images) >= LEAST_TO_LEARN:
            self._learn(images, logits, skew)
        else:
            alike = [
                (old.to(images), known.to(logits)) for old, known in self.waiting if old.shape[1:] == images.shape[1:]
            ]
            self.waiting = [*alike, (images.detach().clone(), logits)]
            if sum(len(old) for old, _ in self.waiting) >= LEAST_TO_LEARN:
                waited, known = zip(*self.waiting, strict=True)
                self.waiting = []
                self._learn(torch.cat(waited), torch.cat(known, dim=1), skew)
        return self._with_prior(logits, mix, skew)

    def replayable(self, batch_size: int) -> bool:
        return batch_size >= LEAST_TO_LEARN

    def get_extra_state(self) -> Any:
        return list(self.waiting)

    def set_extra_state(self, state: Any) -> None:
        self.waiting = list(state)


PROBE = -1
