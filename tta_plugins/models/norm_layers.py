"""Norm layers that compute the usual thing under a class of their own."""

import re

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BatchNorm = nn.modules.batchnorm._BatchNorm
InstanceNorm = nn.modules.instancenorm._InstanceNorm
NORM_LAYERS = (BatchNorm, nn.LayerNorm, nn.GroupNorm)  # those that the field's code adapts
_OF_BATCH_NORM = ("running_mean", "running_var", "weight", "bias")


def other_norm_layers(model: nn.Module) -> list[nn.Module]:
    """Layers with state of their own that call themselves a norm, and are of none of the usual classes."""
    return [
        layer
        for layer in model.modules()
        if re.search(r"Norm(?!aliz|alis)|RMSNormali|(Batch|Layer|Group)Normali", type(layer).__name__)
        and not isinstance(layer, NORM_LAYERS)
        and [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]
    ]


def _noise(like: Tensor, *shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(like)


@torch.no_grad()
def normalises(layer: nn.Module) -> bool:
    """Whether its output is the same for an input of twice the size, with the channels first or last."""
    weight = next(layer.parameters(recurse=False), None)
    if weight is None or list(layer.children()):
        return False
    width = weight.numel()
    for shape in ((2, width, 4, 4), (2, 4, 4, width), (2, 4, width), (2, width, 4)):
        try:
            given = 10 * _noise(weight, *shape)
            return torch.allclose(layer(given), layer(2 * given), atol=1e-2)
        except (RuntimeError, ValueError, AssertionError, TypeError, IndexError):
            continue
    return False


@torch.no_grad()
def _as_batch_norm(layer: nn.Module) -> nn.BatchNorm2d | None:
    """The BatchNorm that computes the same, if there is one."""
    state = layer.state_dict()
    if not set(_OF_BATCH_NORM) <= state.keys():
        return None
    weight, eps = state["weight"], getattr(layer, "eps", 1e-5)
    given = _noise(weight, 2, len(weight), 2, 2)
    expected = F.batch_norm(given, state["running_mean"], state["running_var"], weight, state["bias"], eps=eps)
    if not torch.allclose(layer(given), expected, rtol=1e-3, atol=1e-3):
        return None
    thawed = nn.BatchNorm2d(len(weight), eps, device=weight.device, dtype=weight.dtype)
    thawed.load_state_dict(state, strict=False)
    return thawed.eval().requires_grad_(False)


def has_usual_norm_layers(model: nn.Module) -> bool:
    return any(isinstance(layer, NORM_LAYERS) for layer in model.modules())


def thaw_batch_norms(model: nn.Module) -> None:
    """In a model that has no usual norm layer, frozen BatchNorm layers become ordinary ones."""
    frozen = [] if has_usual_norm_layers(model) else other_norm_layers(model)
    thawed = {layer: _as_batch_norm(layer) for layer in frozen if not isinstance(layer, InstanceNorm)}
    for parent in list(model.modules()) if thawed else ():
        for name, layer in parent._modules.items():
            if layer is not None and thawed.get(layer):
                parent._modules[name] = thawed[layer]


def give_scales_and_shifts(model: nn.Module) -> None:
    """InstanceNorm has none by default. These change nothing until they are trained."""
    like = next(model.parameters(), torch.zeros(0))
    for layer in model.modules():
        if isinstance(layer, InstanceNorm) and not layer.affine:
            layer.weight, layer.bias = (nn.Parameter(like.new_full([layer.num_features], x), False) for x in (1, 0))
            layer.affine = True


def adaptable_layers(model: nn.Module) -> list[nn.Module]:
    """The usual norm layers, as in the field's code. In a model without any, the others that normalise."""
    thaw_batch_norms(model)
    if has_usual_norm_layers(model):
        return [layer for layer in model.modules() if isinstance(layer, NORM_LAYERS)]
    return [layer for layer in other_norm_layers(model) if isinstance(layer, InstanceNorm) or normalises(layer)]
