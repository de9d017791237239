"""Copying a network, and checking that the copy stands alone."""

import threading
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tta_plugins.errors import UserError

Model = TypeVar("Model", bound=nn.Module)


class _CopyingResults(TorchFunctionMode):
    """Pruning, weight_norm and caches keep results of a computation, which deepcopy refuses."""

    def __torch_function__(self, func: Callable, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def copy_of(network: Model, shared: Iterable[object] = ()) -> Model:
    """What is `shared` is not copied."""
    try:
        with _CopyingResults(), torch.no_grad():  # or a scripted network's copy would hang on to the original
            return deepcopy(network, {id(item): item for item in shared})
    except (TypeError, RuntimeError) as error:
        raise UserError(f"{type(network).__name__} cannot be copied with copy.deepcopy: {error}") from error


def _has_weights(layer: nn.Module) -> bool:
    return any(weight is not None for weight in layer._parameters.values())


@torch.no_grad()
def require_independent(copy: nn.Module, images: Tensor) -> None:
    """A closure is not copied, so a `forward` that is one goes on calling the original's layers."""
    ran, thread = set(), threading.get_ident()

    def note(layer: nn.Module, inputs: object) -> None:
        if threading.get_ident() == thread and _has_weights(layer):
            ran.add(layer)

    with nn.modules.module.register_module_forward_pre_hook(note):
        copy(images)
    own = set(filter(_has_weights, copy.modules()))
    if ran - own and own - ran:
        raise UserError(
            "A copy of this model still runs the layers of the original, so adapting the copy would not work. Its "
            "forward is probably a lambda or a nested function: make it a method, or a functools.partial."
        )
