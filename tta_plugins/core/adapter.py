"""A method under a protocol's schedule, which says when it learns and when it is reset."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tta_plugins.core import checks
from tta_plugins.core.ensemble import EnsembleMethod, Unadapted, depends_on_batch, stacked
from tta_plugins.core.kept import KeptImages
from tta_plugins.core.state import Stateful, one_at_a_time
from tta_plugins.errors import UserError


class Schedule(NamedTuple):
    steps: int = 1  # on each batch
    reset_each_batch: bool = False
    reset_after: int = 0  # steps
    window: int = 1  # single images are judged with the last few, as in Marsden and Döbler's framework
    mixed_precision: bool = False
    one_by_one: bool = False  # whether the method gets a batch's images singly


class Adapter(Stateful):
    """Takes batches that `admit` has returned, and gives logits of shape (members, rows, classes)."""

    def __init__(self, method: EnsembleMethod, unadapted: Unadapted, schedule: Schedule) -> None:
        super().__init__()
        self.method, self.unadapted, self.schedule = method, unadapted, schedule
        self.window = KeptImages()
        self.arrivals = 0  # of single images in the window
        self.updates = 0
        self._has_begun = False

    def precision(self, images: Tensor) -> AbstractContextManager:
        # bfloat16, since CLESP's scaled loss is zero in float16.
        return torch.autocast(images.device.type, torch.bfloat16, self.schedule.mixed_precision, cache_enabled=False)

    def admit(self, images: Tensor) -> Tensor:
        return self.method.admit(images)

    def require_time_to_learn(self, batch_size: int) -> None:
        """Under resets that come too soon, a method's figures would be Source's under another name."""
        size = max(batch_size, self.schedule.window)
        if self.schedule.reset_each_batch:
            key, learned_from = "MODEL.EPISODIC", self.schedule.steps * size
        elif self.schedule.reset_after:
            key, learned_from = "MODEL.RESET_AFTER_NUM_UPDATES", (self.schedule.reset_after - 1) * size
        else:
            return
        if learned_from < self.method.least_images:
            raise UserError(
                f"Under {key}, the method is reset after it has learned from {learned_from} image(s). It needs "
                f"{self.method.least_images} to answer otherwise than `source`. Use larger batches, or fewer resets."
            )

    @one_at_a_time
    def step(self, images: Tensor) -> Tensor:
        """Predict the batch, and learn from it."""
        parts = images.split(1) if self.schedule.one_by_one else (images,)
        if not self._has_begun:  # a stream's last batch may well be shorter
            self.require_time_to_learn(len(parts[0]))
            self._has_begun = True
        logits = [self._step(part) for part in parts]
        return logits[0] if len(logits) == 1 else torch.cat(logits, dim=1)

    def _step(self, images: Tensor) -> Tensor:
        if self.schedule.window > 1:
            return self._slide(images)
        if not self.schedule.reset_each_batch:
            return self._learn(images)
        self.method.reset()
        self.updates = 0
        logits = self._learn(images)
        return logits if self.method.answers_after_learning(len(images)) else self.logits(images)

    def _learn(self, images: Tensor) -> Tensor:
        for _ in range(self.schedule.steps):
            with self.precision(images):
                logits = self.method.predict_and_learn(images)
            self.updates += 1
            if self.schedule.reset_after and self.updates % self.schedule.reset_after == 0:
                self.method.reset()
        return logits

    def _slide(self, image: Tensor) -> Tensor:
        """The method learns each time the window has been wholly replaced."""
        self.window.items = [*self.window.items, (image[0].clone(), None)][-self.schedule.window :]
        self.arrivals += 1
        if self.arrivals % self.schedule.window == 0:
            logits = self._learn(self.window.batch(image, image.shape[2:]))
        elif depends_on_batch(self.method):
            logits = self.logits(self.window.batch(image, image.shape[2:]))
        else:
            logits = self.logits(image)
        return logits[:, -self.method.task.rows_per_image(image) :]

    @one_at_a_time
    @torch.no_grad()
    def logits(self, images: Tensor) -> Tensor:
        """Predict the batch, without learning."""
        with self.precision(images):
            return checks.finite(self.method.predict(images))

    @one_at_a_time
    @torch.no_grad()
    def plain_logits(self, images: Tensor) -> Tensor:
        """One pass of the current networks, with nothing else of the method."""
        networks = self.method.networks_for_skipped_batches()
        with self.precision(images):
            return checks.finite(stacked(self.method.logits_of(network, images) for network in networks))

    @one_at_a_time
    def reset(self) -> None:
        self.method.reset()
        self.window.items = []
        self.arrivals = self.updates = 0

    def get_extra_state(self) -> Any:
        return {"arrivals": self.arrivals, "updates": self.updates}

    def set_extra_state(self, state: Any) -> None:
        self.arrivals, self.updates = state["arrivals"], state["updates"]
