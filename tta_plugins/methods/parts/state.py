"""A method's state: all that changes while it runs is in its `state_dict`, and resets and resuming rest on that."""

from collections.abc import Iterator, Mapping
from copy import copy, deepcopy
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils._pytree import tree_map_only

from tta_plugins.utils.locking import one_at_a_time


def _inside(name: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Optimizer | LRScheduler]]:
    if isinstance(value, Optimizer | LRScheduler) and id(value) not in seen:
        seen.add(id(value))
        yield name, value
        # A wrapper, such as SAR's SAM, leaves its base optimizer out of its own state.
        value = {key: inner for key, inner in vars(value).items() if isinstance(inner, Optimizer)}
    if isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _inside(f"{name}/{key}", inner, seen)


def _torch_optimizers(method: object) -> dict[str, Optimizer | LRScheduler]:
    """The optimizers and schedulers among its attributes, by a name for each. They are not modules."""
    seen: set[int] = set()
    attributes = {name: value for name, value in vars(method).items() if name not in ("_start", "_modules")}
    return dict(pair for name, value in attributes.items() for pair in _inside(name, value, seen))


def _copy(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return deepcopy(value)
    # An optimizer starts as zeros, twice the size of the model: these need no memory.
    return value.clone() if value.is_meta or value.any() else value.new_zeros(()).expand(value.shape)


def snapshot(method: nn.Module) -> dict[str, Any]:
    return {name: _copy(value) for name, value in method.state_dict().items()}


def without_inference_tensors(state: Any) -> Any:
    """Those that were loaded under `inference_mode` could take no part in learning. Call it outside that mode."""
    plain = copy(state)  # which keeps the versions that torch notes beside the values
    plain.update(tree_map_only(Tensor, lambda value: value.clone() if value.is_inference() else value, dict(state)))
    return plain


class Resettable(nn.Module):
    """Its `state_dict`, `reset` and `to` cover the optimizers of `torch.optim` too."""

    leaves_frozen_weights: ClassVar[bool] = False
    """Whether no step writes to a parameter without a gradient. It is not inherited, as a subclass may do more."""

    def reset(self) -> None:
        """Return to the state that the constructor left."""
        self.load_state_dict(self._start)

    @one_at_a_time
    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        with torch.inference_mode(False):
            return super().load_state_dict(without_inference_tensors(state_dict), *args, **kwargs)

    def undo_steps(self) -> None:
        """As `reset`, without copying what no step can have changed."""
        if vars(type(self)).get("leaves_frozen_weights"):
            frozen = {name for name, weight in self.named_parameters() if not weight.requires_grad}
            self.load_state_dict({k: value for k, value in self._start.items() if k not in frozen}, strict=False)
        else:
            self.reset()

    def _remember_start(self) -> None:
        self._start = snapshot(self)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, held in _torch_optimizers(self).items():
            destination[prefix + name] = held.state_dict()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name, held in _torch_optimizers(self).items():
            # One that was not saved starts anew. Copied, as an optimizer goes on in the tensors that it is given.
            held.load_state_dict(deepcopy(state_dict.pop(prefix + name, self._start.get(name, held.state_dict()))))
            if isinstance(held, Optimizer):
                held.zero_grad()
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        super()._apply(*args, **kwargs)
        for held in _torch_optimizers(self).values():
            held.load_state_dict(held.state_dict())  # which takes its state to where the parameters now are
        return self
