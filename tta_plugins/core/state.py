"""All that changes while a method runs is in its `state_dict`. Resets and resuming rest on that."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy, deepcopy
from functools import wraps
from threading import RLock
from typing import Any, Self, TypeVar, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils._pytree import tree_map_only

from tta_plugins.core.kept import Kept
from tta_plugins.declarations import Class
from tta_plugins.migrate.states import upgrade_state

Function = TypeVar("Function", bound=Callable[..., Any])
_LOCKS: WeakKeyDictionary[object, Any] = WeakKeyDictionary()  # outside the modules, which can then be pickled


def one_at_a_time(method: Function) -> Function:
    @wraps(method)
    def locked(self: object, *args: Any, **kwargs: Any) -> Any:
        with _LOCKS.setdefault(self, RLock()), torch.inference_mode(False):
            return method(self, *args, **kwargs)

    return cast(Function, locked)


def _inside(name: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Optimizer | LRScheduler]]:
    if isinstance(value, Optimizer | LRScheduler) and id(value) not in seen:
        seen.add(id(value))
        yield name, value
        # A wrapper, such as SAR's SAM, leaves its base optimizer out of its own state.
        value = {key: inner for key, inner in vars(value).items() if isinstance(inner, Optimizer)}
    if isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _inside(f"{name}/{key}", inner, seen)


def optimizers_of(module: nn.Module) -> dict[str, Optimizer | LRScheduler]:
    """The optimizers and schedulers among its own attributes, by a name for each."""
    seen: set[int] = set()
    attributes = {name: value for name, value in vars(module).items() if name not in ("_start", "_modules")}
    return dict(pair for name, value in attributes.items() for pair in _inside(name, value, seen))


class Stateful(nn.Module):
    """A module in eval mode, whose `state_dict` and `to` cover its optimizers too."""

    _version = 3  # torch notes it in a state dict. One with another, or with none, may be of an earlier release

    def train(self, mode: bool = True) -> Self:
        """Members stay in eval mode, so dropout is always off."""
        return super().train(False)

    def state_dict(self, *args: Any, images: bool = False, **kwargs: Any) -> Any:  # type: ignore[override]
        """All that changes while it runs. Only with `images=True` does that hold the data of single images."""
        state = super().state_dict(*args, **kwargs)
        for name, part in self.named_modules() if images else ():
            if isinstance(part, Kept):
                prefix = f"{kwargs.get('prefix', '')}{name}."
                state.update({prefix + key: value for key, value in part.private_state().items()})
        return state

    @one_at_a_time
    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Tensors that were made in inference mode could take no part in learning, so they are copied."""
        plain: Any = copy(state_dict)  # which keeps the versions that torch notes beside the values
        plain.update(tree_map_only(Tensor, lambda x: x.clone() if x.is_inference() else x, dict(state_dict)))
        return super().load_state_dict(plain, *args, **kwargs)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: held.state_dict() for name, held in optimizers_of(self).items()})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        metadata = args[0]
        if metadata.get("version") != self._version:
            upgrade_state(state_dict, prefix, self)
        for name, held in optimizers_of(self).items():
            anew = vars(self).get("_start", {}).get(name) or held.state_dict()  # for a state that lacks it
            # Copied, as an optimizer goes on in the tensors that it is given.
            held.load_state_dict(deepcopy(state_dict.pop(prefix + name, anew)))
            if isinstance(held, Optimizer):
                held.zero_grad()
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        before = dict(self.named_parameters())
        super()._apply(*args, **kwargs)
        # Between some devices torch makes new parameters, in place of moving the old ones' data.
        moved = {before[name]: weight for name, weight in self.named_parameters() if name in before}
        for held in optimizers_of(self).values():
            if isinstance(held, Optimizer):
                state = held.state_dict()
                held.state.clear()
                for group in held.param_groups:
                    group["params"][:] = [moved.get(weight, weight) for weight in group["params"]]
                held.load_state_dict(state)  # which takes the state to where the parameters now are
        return self


def keeping(name: str) -> Callable[[Class], Class]:
    """Puts an attribute that is no tensor, such as a count, into the state dict of a class."""

    def keep(kind: Any) -> Any:
        kind.get_extra_state = lambda self: copy(getattr(self, name))
        kind.set_extra_state = lambda self, state: setattr(self, name, copy(state))
        return kind

    return keep


def snapshot(module: Stateful) -> dict[str, Any]:
    """A copy of the whole state."""
    return deepcopy(module.state_dict(images=True))
