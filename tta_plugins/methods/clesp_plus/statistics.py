"""BatchNorm under a candidate's rule."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from tta_plugins.methods.clesp_plus.memory import Memory
from tta_plugins.methods.parts import norm_layers
from tta_plugins.methods.parts.norm_layers import BatchNorm


class BlendedStatistics:
    """Outside `blending`, the members' layers use their batch's statistics."""

    def __init__(self, members: Sequence[nn.Module], memory: Memory) -> None:
        self.memory, self.name, self.shares = memory, "", list[float]()
        self.layer_counts = [len(norm_layers.batch_norms(member)) for member in members]
        for number, layer in enumerate(layer for member in members for layer in norm_layers.batch_norms(member)):
            norm_layers.switch_layer(layer, partial(self._normalise, number))

    @contextmanager
    def blending(self, name: str, shares: list[float]) -> Iterator[None]:
        """`shares` has one for each layer of each member. Small batches are topped up from the memory of `name`."""
        self.name, self.shares = name, shares
        try:
            yield
        finally:
            self.shares = []

    def _normalise(self, number: int, layer: BatchNorm, features: Tensor) -> Tensor:
        if not self.shares:
            return norm_layers.batch_statistics(layer, features)
        stored_mean, stored_variance = norm_layers.stored(layer)
        if not self.shares[number]:
            return norm_layers.normalise(layer, features, stored_mean, stored_variance)
        mean, variance = norm_layers.moments(features)
        # Moments about the stored mean can be averaged over batches, and stay small enough for float32.
        about_stored = torch.stack([mean - stored_mean, variance + (mean - stored_mean) ** 2])
        offset, square = self.memory.mean(f"{self.name}/layer {number}", about_stored, len(features))
        measured = stored_mean + offset, (square - offset**2).clamp_min(0)
        return norm_layers.normalise(layer, features, *norm_layers.blend(layer, measured, self.shares[number]))
