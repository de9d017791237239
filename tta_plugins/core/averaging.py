"""Averages of weights and of predictions."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.models.anatomy import Model, copy_of


def weights_and_biases(model: nn.Module) -> list[nn.Parameter]:
    """What the peers mean by all parameters. A ViT's class token and positions are not among them."""
    return [value for name, value in model.named_parameters() if name.rpartition(".")[2] in ("weight", "bias")]


def frozen_copy(model: Model) -> Model:
    return copy_of(model).requires_grad_(False)


@torch.no_grad()
def move_towards(weights: Iterable[Tensor], goals: Iterable[Tensor], rate: float) -> None:
    torch._foreach_lerp_(list(weights), list(goals), rate)


@torch.no_grad()
def overwrite(weights: Iterable[Tensor], values: Iterable[Tensor]) -> None:
    torch._foreach_copy_(list(weights), list(values))


@contextmanager
def replaced_by(weights: Sequence[Tensor], values: Iterable[Tensor]) -> Iterator[None]:
    """The weights, if there are any, have these values meanwhile."""
    if not weights:
        yield
        return
    own = torch._foreach_mul([weight.detach() for weight in weights], 1)
    overwrite(weights, values)
    torch.clear_autocast_cache()  # it may hold low-precision copies of the weights
    try:
        yield
    finally:
        overwrite(weights, own)
        torch.clear_autocast_cache()


class SourceWeights(nn.Module):
    """A copy of some parameters as they were before adaptation."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        super().__init__()
        for index, parameter in enumerate(parameters):
            self.register_buffer(str(index), parameter.detach().clone(), persistent=False)

    def values(self) -> list[Tensor]:
        return list(self.buffers())


class RunningMean(nn.Module):
    """A moving average that takes its shape from its first value, so no method has to be told the class count."""

    def __init__(self) -> None:
        super().__init__()
        self.mean: Tensor = nn.Buffer(torch.zeros(()))
        self.started: Tensor = nn.Buffer(torch.tensor(False))

    def value(self, initial: Tensor) -> Tensor:
        """The average so far, or `initial` before the first update."""
        if self.mean.shape != initial.shape or self.mean.device != initial.device:
            self.mean = self.mean.to(initial.device).expand(initial.shape).clone()
            self.started = self.started.to(initial.device)
        return torch.where(self.started, self.mean.to(initial.dtype), initial)

    @torch.no_grad()
    def update(self, new: Tensor, rate: float, initial: Tensor | None = None) -> Tensor:
        updated = self.value(new if initial is None else initial).lerp(new, rate)
        finite = updated.isfinite().all()  # a NaN would never leave
        self.mean.copy_(updated.where(finite, self.mean))
        self.started.logical_or_(finite)
        return updated

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if (saved := state_dict.get(prefix + "mean")) is not None:
            self.mean = self.mean.new_zeros(saved.shape)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
