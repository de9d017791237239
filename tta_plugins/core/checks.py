"""Refusing a batch or a model that a method cannot take, before anything is learned, and saying why."""

import math
import uuid
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.core.export import CLAIM
from tta_plugins.core.norm import batch_norms
from tta_plugins.errors import NonFiniteError, UserError
from tta_plugins.models.anatomy import cache_attention_biases
from tta_plugins.models.member import Member

# Noise that is not clipped takes single pixels well out of [0, 1], and leaves the mean of an image inside.
_PIXEL_LIMIT, _MEAN_LEEWAY = 8.0, 0.1


def require_batch(images: object) -> None:
    if not isinstance(images, Tensor):
        raise UserError(f"A method takes one tensor of images, not a {type(images).__name__}. Leave out the labels.")
    if images.dim() == 0 or not images.numel():
        raise UserError("The batch is empty.")
    if not images.is_floating_point():
        raise UserError(f"The images are {images.dtype}. Methods take floats: pass images.float() / 255.")


def require_in_range(images: Tensor) -> None:
    low, high = (extreme.item() for extreme in images.detach().aminmax())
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


def claim(method: Any) -> None:
    """Methods adapt their networks in place, so a later one on the same modules takes them over."""
    if any(layer.training for network in method.networks() for layer in batch_norms(network)):
        raise UserError(
            f"{type(method).__name__} puts BatchNorm in train mode, and members stay in eval mode. For the batch's "
            "statistics, call use_batch_statistics(model)."
        )
    cache_attention_biases(method, False)
    method._claim = f"{type(method).__name__} {uuid.uuid4()}"
    for network in method.networks():
        vars(network)[CLAIM] = method._claim


def require_fit(method: Any, images: Tensor) -> None:
    """The networks are tried once on each new shape of image."""
    require_batch(images)
    require_in_range(images)
    networks: list[nn.Module] = method.networks()
    own = vars(method).get("_claim")
    for taker in {vars(network)[CLAIM] for network in networks} - {own} if own else ():
        raise UserError(
            f"The modules of this {type(method).__name__} have since been taken over by a {taker.split()[0]}, which "
            "adapts them too. Give each method its own copy.deepcopy of the models."
        )
    if (shape := (images.shape[1:], images.dtype, images.device)) not in method._shapes:
        with torch.random.fork_rng(devices=[]):
            segmenters = [network for network in networks if images.dim() == 4 and _segments(network, images[[0, -1]])]
        for part in getattr(method, "methods", [method]) if segmenters else ():
            require_segments(part, type(part).__name__)
            getattr(part, "start_segmenting", lambda: None)()
        method._shapes.add(shape)


def require_segments(kind: Any, name: str) -> None:
    if not kind.segments:
        raise UserError(f"{name} cannot segment. docs/howto/segmentation.md lists the methods that can.")


def _segments(network: nn.Module, images: Tensor) -> bool:
    """Refuses a network that does not give logits for these images."""
    member = Member.of(network)
    if (member.mean.dtype, member.mean.device) != (images.dtype, images.device):
        raise UserError(
            f"{member.name} is {member.mean.dtype} on {member.mean.device}, and the images are {images.dtype} on "
            f"{images.device}. Convert one to the other with .to(...)."
        )
    member.count_classes(images)
    if member is not network and member.returns_probabilities(images):
        raise UserError(
            "A model returns probabilities, and methods take logits. Remove its softmax, or wrap it in "
            "Member(model, gives_probabilities=True)."
        )
    return member.segments


def finite(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise NonFiniteError("The predictions became NaN or infinite. Check the weights, and try a lower OPTIM.LR.")
    return logits
