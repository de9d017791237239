"""The one wrapper around every method. It checks each batch, holds the lock, and decides when to learn and reset."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tta_plugins.core import checks
from tta_plugins.core.augment import in_one_size
from tta_plugins.core.ensemble import EnsembleMethod, Unadapted, depends_on_batch, stacked
from tta_plugins.core.state import KeptImages, Stateful, one_at_a_time
from tta_plugins.models.member import logits_of


class Schedule(NamedTuple):
    steps: int = 1  # on each batch
    reset_each_batch: bool = False
    reset_after: int = 0  # steps
    window: int = 1  # single images are judged with the last few, as in Marsden and Döbler's framework
    mixed_precision: bool = False


class Adapter(Stateful):
    """Logits are (members, N, classes)."""

    def __init__(self, method: EnsembleMethod, unadapted: Unadapted, schedule: Schedule) -> None:
        super().__init__()
        self.method, self.unadapted, self.schedule = method, unadapted, schedule
        self.window = KeptImages()
        self.arrivals = self.updates = 0

    def precision(self, images: Tensor) -> AbstractContextManager:
        # bfloat16, since CLESP's scaled loss is zero in float16.
        return torch.autocast(images.device.type, torch.bfloat16, self.schedule.mixed_precision, cache_enabled=False)

    @one_at_a_time
    def step(self, images: Tensor) -> Tensor:
        """Predict the batch, and learn from it. A batch that is refused leaves no trace."""
        checks.require_fit(self.method, images)
        if self.schedule.window > 1:
            return self._slide(images)
        if not self.schedule.reset_each_batch:
            return self._learn(images)
        self.method.reset()
        self.updates = 0
        logits = self._learn(images)
        return logits if self.method.answers_after_learning(len(images)) else self.logits(images)

    @torch.enable_grad()
    def _learn(self, images: Tensor) -> Tensor:
        for _ in range(self.schedule.steps):
            with self.precision(images):
                logits = checks.finite(self.method.adapt(images).detach())
            self.updates += 1
            if self.schedule.reset_after and self.updates % self.schedule.reset_after == 0:
                self.method.reset()
        return logits

    def _slide(self, image: Tensor) -> Tensor:
        """The method learns each time the window has been wholly replaced."""
        self.window.items = [*self.window.items, (image[0].clone(), None)][-self.schedule.window :]
        self.arrivals += 1
        recent = in_one_size([kept[None].to(image) for kept, _ in self.window.items], image.shape[2:])
        learns = self.arrivals % self.schedule.window == 0
        seen = recent if learns or depends_on_batch(self.method) else image
        logits = self._learn(seen) if learns else self.logits(seen)
        return logits[:, -logits.shape[1] // len(seen) :]

    @one_at_a_time
    @torch.no_grad()
    def logits(self, images: Tensor, plain: bool = False) -> Tensor:
        """Without learning. A `plain` pass is of the current networks, and has nothing else of the method."""
        checks.require_fit(self.method, images)
        with self.precision(images):
            if plain:
                # CoTTA has its student answer, as in Alfarra et al.'s code.
                students: Any = [part.student for part in self.method.modules() if hasattr(type(part), "student")]
                return checks.finite(stacked(logits_of(each, images) for each in students or self.method.networks()))
            return checks.finite(self.method.predict(images))

    @one_at_a_time
    def reset(self) -> None:
        self.method.reset()
        self.window.items, self.arrivals, self.updates = [], 0, 0

    def get_extra_state(self) -> Any:
        return {"arrivals": self.arrivals, "updates": self.updates}

    def set_extra_state(self, state: Any) -> None:
        self.arrivals, self.updates = state["arrivals"], state["updates"]
