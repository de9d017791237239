"""When a method learns and resets, which is the same question for every method."""

from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.methods.base import EnsembleMethod, stacked
from tta_plugins.methods.parts.refusals import explaining_failure, require_answers
from tta_plugins.methods.parts.sizes import in_one_size
from tta_plugins.methods.wrappers.replay import Replay


class Schedule(nn.Module):
    """Drives an ensemble method. Logits are (members, batch, classes).

    With a `window`, images arrive one at a time and are judged together with the last few;
    the method learns each time the window has been wholly replaced, as in Marsden and Döbler's framework.
    """

    def __init__(
        self,
        method: EnsembleMethod,
        steps: int = 1,
        reset_each_batch: bool = False,
        reset_after: int = 0,
        window: int = 1,
        mixed_precision: bool = False,
        replay: Replay | None = None,
    ) -> None:
        super().__init__()
        self.method, self.replay = method, replay
        self.steps, self.reset_each_batch, self.reset_after = steps, reset_each_batch, reset_after
        self.window, self.mixed_precision = window, mixed_precision
        self.sees_batch = method.sees_batch()
        self.recent: list[Tensor] = []
        self.arrivals = self.updates = 0

    def reset(self) -> None:
        self.method.reset()
        self.recent, self.arrivals, self.updates = [], 0, 0

    def _precision(self, images: Tensor) -> Any:
        # bfloat16, since CLESP's scaled loss is zero in float16.
        return torch.autocast(images.device.type, torch.bfloat16, self.mixed_precision, cache_enabled=False)

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        with self._precision(images), explaining_failure(self.method.networks(), images):
            logits = self.method.predict(images)
        require_answers(logits, self.method.networks(), images)
        return logits

    @torch.no_grad()
    def plain_pass(self, images: Tensor) -> Tensor:
        """Of the current weights, each network with its own rule for statistics, and nothing else of the method."""
        with self._precision(images):
            logits = stacked([network(images) for network in self.method.networks()])
        require_answers(logits, self.method.networks(), images)
        return logits

    def _learn(self, images: Tensor) -> Tensor:
        for _ in range(self.steps):
            with self._precision(images):
                logits = (self.replay or self.method).step(images)
            self.updates += 1
            if self.reset_after and self.updates % self.reset_after == 0:
                self.method.reset()
        return logits

    def _slide(self, image: Tensor) -> Tensor:
        alike = [old.to(image) for old in self.recent if old.shape[1] == image.shape[1]]
        recent = [*alike, image][-self.window :]
        if (self.arrivals + 1) % self.window == 0:
            logits = self._learn(in_one_size(recent, image.shape[2:]))
        else:
            logits = self.predict(in_one_size(recent, image.shape[2:]) if self.sees_batch else image)
        self.recent, self.arrivals = recent, self.arrivals + 1  # only now, so that a refused image leaves no trace
        return logits[:, -1:]

    def forward(self, images: Tensor) -> Tensor:
        if self.reset_each_batch:
            self.method.undo_steps()
            self.updates = 0
            logits = self._learn(images)
            return logits if self.method.answers_after_learning(len(images)) else self.predict(images)
        return self._slide(images) if self.window > 1 else self._learn(images)

    def get_extra_state(self) -> Any:
        return list(self.recent), self.arrivals, self.updates

    def extra_state_without_images(self) -> Any:
        return [], self.arrivals, self.updates

    def set_extra_state(self, state: Any) -> None:
        recent, self.arrivals, self.updates = state
        self.recent = list(recent)
