"""The fair control for an ensemble method: a single-model method, run on each member separately."""

from typing import cast

import torch
from torch import Tensor, nn

from tta_plugins.methods.base import EnsembleMethod, Method


class PerMember(EnsembleMethod):
    """An ensemble whose members are methods."""

    @property
    def methods(self) -> list[Method]:
        return cast(list[Method], list(self.members))

    def adapt(self, images: Tensor) -> Tensor:
        return torch.stack([method.adapt(images).detach().float() for method in self.methods])

    def predict(self, images: Tensor) -> Tensor:
        return torch.stack([method.predict(images).float() for method in self.methods])

    def networks(self) -> list[nn.Module]:
        return [network for method in self.methods for network in method.networks()]

    def sees_batch(self) -> bool:
        return any(method.sees_batch() for method in self.methods)

    def exported_networks(self, images: Tensor) -> list[nn.Module]:
        return [network for method in self.methods for network in method.exported_networks(images)]

    def replayable(self, batch_size: int) -> bool:
        return all(method.replayable(batch_size) for method in self.methods)

    def answers_after_learning(self, batch_size: int) -> bool:
        return all(method.answers_after_learning(batch_size) for method in self.methods)

    def check(self) -> None:
        for method in self.methods:
            method.check()

    def undo_steps(self) -> None:
        for method in self.methods:
            method.undo_steps()

    def reset(self) -> None:
        for method in self.methods:
            method.reset()

    def _remember_start(self) -> None:
        """Each method remembers its own."""
        self._start = {}
