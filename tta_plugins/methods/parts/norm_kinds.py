"""The kinds of norm layer that methods adapt, and naming any others."""

import re
import warnings
from collections import Counter

from torch import nn
from torch.jit import ScriptModule
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm

NORM_LAYERS = (BatchNorm, nn.LayerNorm, nn.GroupNorm)


def other_norm_layers(model: nn.Module) -> list[nn.Module]:
    """Layers with state of their own that call themselves a norm, and that no method here can adapt."""
    return [
        layer
        for layer in model.modules()
        if re.search(r"Norm(?!aliz|alis)|RMSNormali|(Batch|Layer|Group)Normali", type(layer).__name__)
        and not isinstance(layer, NORM_LAYERS)
        and [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]
    ]


def describe_left_out(model: nn.Module) -> str:
    if any(isinstance(part, ScriptModule) and list(part.parameters()) for part in model.modules()):
        return "The layers of a scripted or traced model are out of reach. Give the module that it was made from."
    counts = Counter(type(layer).__name__ for layer in other_norm_layers(model))
    if not counts:
        return ""
    listed = ", ".join(f"{count} {name}" for name, count in counts.items())
    advice = " Replace them with nn.BatchNorm2d, which takes the same weights." if "FrozenBatchNorm" in listed else ""
    return f"These norm layers stay unadapted: {listed}.{advice}"


def warn_of_other_norm_layers(model: nn.Module) -> None:
    if left_out := describe_left_out(model):
        warnings.warn(left_out, stacklevel=3)
