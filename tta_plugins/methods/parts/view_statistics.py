"""BatchNorm statistics that hold up at any batch size and under any mix of classes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.methods.parts import norm_layers
from tta_plugins.methods.parts.norm_layers import BatchNorm

SPAN = 32  # a smaller batch is topped up from earlier ones
SHALLOW = 1 / 3  # the share of a member's layers whose statistics always follow the stream


def _scale_and_shift(layer: BatchNorm) -> Tensor:
    mean = norm_layers.stored(layer)[0]
    pair = (layer.weight, layer.bias) if layer.affine else (torch.ones_like(mean), torch.zeros_like(mean))
    return torch.stack(pair).detach()


class ViewStatistics(nn.Module):
    """Keeps recent statistics for each view. Outside `of_view`, the layers use plain batch statistics.

    A corruption shows in the first layers and the class mix in the later ones. So a cautious pass takes the source's
    statistics in the later layers, and with them the source's scale and shift, which are the ones that they fit.
    """

    def __init__(self, members: nn.ModuleList, views: int) -> None:
        super().__init__()
        self._pass: tuple[int, Tensor | None, bool] | None = None
        for number, member in enumerate(members):
            layers = norm_layers.batch_norms(member)
            for depth, layer in enumerate(layers):
                name = f"member{number}_layer{depth}"
                self.register_buffer(name, torch.stack(norm_layers.stored(layer)).float().repeat(views, 1, 1))
                self.register_buffer(f"{name}_source", _scale_and_shift(layer), persistent=False)
                norm_layers.switch_layer(layer, partial(self._normalise, name, depth >= SHALLOW * len(layers)))

    @contextmanager
    def of_view(self, view: int, caution: Tensor | None, remember: bool) -> Iterator[None]:
        """`caution` runs from 0 to 1. None means 1 for good, which saves measuring the later layers."""
        self._pass = (view, caution, remember)
        try:
            with torch.no_grad():
                yield
        finally:
            self._pass = None

    @staticmethod
    def _measure(features: Tensor, recent: Tensor, remember: bool) -> Tensor:
        current = torch.stack(norm_layers.moments(features))
        if len(features) < SPAN:
            share = len(features) / SPAN
            spread_of_means = share * (1 - share) * (current[0] - recent[0]).square()
            current = recent.lerp(current, share)
            current[1] += spread_of_means
        if remember:
            recent.copy_(current)
        return current

    def _normalise(self, name: str, deep: bool, layer: BatchNorm, features: Tensor) -> Tensor:
        if self._pass is None:
            return norm_layers.batch_statistics(layer, features)
        view, caution, remember = self._pass
        affine = getattr(self, f"{name}_source")
        if deep and caution is None:
            statistics = torch.stack(norm_layers.stored(layer))
        else:
            statistics = self._measure(features, getattr(self, name)[view], remember)
        if caution is not None:
            affine = _scale_and_shift(layer).lerp(affine, caution)
            if deep:
                statistics = statistics.lerp(torch.stack(norm_layers.stored(layer)).float(), caution)
        (mean, variance), (scale, shift) = statistics, affine
        return F.batch_norm(features, mean, variance, scale, shift, training=False, eps=layer.eps)
