"""Refusing a batch or a model that a method cannot take, before anything is learned, and saying why."""

import math
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.core.norm import batch_norms
from tta_plugins.errors import NonFiniteError, UserError
from tta_plugins.models.anatomy import cache_attention_biases
from tta_plugins.models.member import Member
from tta_plugins.tasks.task import Task

# Noise that is not clipped takes single pixels well out of [0, 1], and leaves the mean of an image inside.
_PIXEL_LIMIT, _MEAN_LEEWAY = 8.0, 0.1
# By network, the last method that was built on it, and that method's class.
_OWNERS: weakref.WeakKeyDictionary[nn.Module, tuple[weakref.ref, str]] = weakref.WeakKeyDictionary()


def require_floats(images: object) -> None:
    if not isinstance(images, Tensor):
        raise UserError(f"A method takes one tensor of images, not a {type(images).__name__}. Leave out the labels.")
    if images.dim() == 0 or not images.numel():
        raise UserError("The batch is empty.")
    if not images.is_floating_point():
        raise UserError(f"The images are {images.dtype}. Methods take floats: pass images.float() / 255.")


def require_images(images: Tensor) -> None:
    require_floats(images)
    low, high = torch.stack(images.detach().aminmax()).tolist()
    if not math.isfinite(high - low):
        raise NonFiniteError("The batch holds NaN or infinite values. Nothing was learned from it.")
    if images.dim() == 4 and (low < -_MEAN_LEEWAY or high > 1 + _MEAN_LEEWAY):
        is_wild = max(-low, high) > _PIXEL_LIMIT
        if is_wild or ((images.mean((1, 2, 3)) - 0.5).abs() > 0.5 + _MEAN_LEEWAY).any():
            raise UserError(
                f"The images are out of range: their pixels lie from {low:.3g} to {high:.3g}, and a method takes 0 to "
                "1. Divide those from 0 to 255 by 255. For normalised ones, call adapt(model, normalised=(mean, std)). "
                "Nothing was learned from this batch."
            )


def require_device(images: Tensor, device: torch.device) -> None:
    if images.device != device:
        raise UserError(f"The images are on {images.device} and the method on {device}. Move one with .to().")


def try_networks(networks: Sequence[nn.Module], images: Tensor) -> tuple[Task, torch.dtype]:
    """Refuses networks that do not give logits for these images. Returns their task, and the type that they take."""
    members = [Member.of(network).beside_network() for network in networks]
    dtype = members[0].mean.dtype
    for member in members:
        require_device(images, member.mean.device)
    tasks = [member.inspect(images.to(dtype)) for member in members]
    if len(set(tasks)) > 1:
        raise UserError(f"The members must have one task, and are {', '.join(task.model_noun for task in tasks)}.")
    return tasks[0], dtype


def _own_modules(method: Any) -> list[nn.Module]:
    """Those that the user gave, which two methods may hold in members of their own."""
    return [network.network if isinstance(network, Member) else network for network in method.networks()]


def take_ownership(method: Any) -> None:
    """Methods adapt their networks in place, so a later one on the same modules takes them over."""
    if any(layer.training for network in method.networks() for layer in batch_norms(network)):
        raise UserError(
            f"{type(method).__name__} puts BatchNorm in train mode, and members stay in eval mode. For the batch's "
            "statistics, call use_batch_statistics(model)."
        )
    cache_attention_biases(method, False)
    for module in _own_modules(method):
        _OWNERS[module] = weakref.ref(method), type(method).__name__


def require_ownership(method: Any) -> None:
    """A copy of a method, or one that was loaded, has networks that nobody has taken over."""
    for module in filter(_OWNERS.__contains__, _own_modules(method)):
        reference, kind = _OWNERS[module]
        owner = reference()
        if owner is not method and owner not in method.modules():  # it may run one method on each member
            raise UserError(
                f"The modules of this {type(method).__name__} have since been taken over by a {kind}, which adapts "
                "them too. Give each method its own copy.deepcopy of the models."
            )


def finite(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise NonFiniteError("The predictions became NaN or infinite. Check the weights, and try a lower OPTIM.LR.")
    return logits
