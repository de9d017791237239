"""Finding norm layers, and switching the statistics that BatchNorm uses while the model stays in eval mode."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.nn import functional as F

from tta_plugins.errors import UserError
from tta_plugins.models.anatomy import top_layers
from tta_plugins.models.member import Member
from tta_plugins.models.norm_layers import (
    NORM_LAYERS,
    BatchNorm,
    adaptable_layers,
    give_scales_and_shifts,
    has_usual_norm_layers,
    other_norm_layers,
    thaw_batch_norms,
)


def _is_scripted(model: nn.Module) -> bool:
    return any(isinstance(part, ScriptModule) and list(part.parameters()) for part in model.modules())


def describe_left_out(model: nn.Module) -> str:
    if _is_scripted(model):
        return "The layers of a scripted or traced model are out of reach. Give the module that it was made from."
    adapted = adaptable_layers(model)
    counts = Counter(type(layer).__name__ for layer in other_norm_layers(model) if layer not in adapted)
    if not counts:
        return ""
    listed = ", ".join(f"{count} {name}" for name, count in counts.items())
    advice = " Replace them with nn.BatchNorm2d, which takes the same weights." if "FrozenBatchNorm" in listed else ""
    return f"These norm layers stay unadapted: {listed}.{advice}"


def warn_of_other_norm_layers(model: nn.Module) -> None:
    if left_out := describe_left_out(model):
        warnings.warn(left_out, stacklevel=3)


Statistics = Callable[[BatchNorm, Tensor], Tensor]


def batch_norms(model: nn.Module) -> list[BatchNorm]:
    """The BatchNorm layers that store statistics. Any other already uses the batch's."""
    return [layer for layer in model.modules() if isinstance(layer, BatchNorm) and layer.running_mean is not None]


def count_adapting(model: nn.Module) -> tuple[int, int]:
    """The norm layers that learn or use the stream's statistics, and all norm layers."""
    layers = [*(layer for layer in model.modules() if isinstance(layer, NORM_LAYERS)), *other_norm_layers(model)]
    learns = [any(weight.requires_grad for weight in layer.parameters(recurse=False)) for layer in layers]
    return sum(flag or bool(statistics_in_use(layer)) for layer, flag in zip(layers, learns, strict=True)), len(layers)


def norm_parameters(model: nn.Module, skip: Callable[[str], bool] = lambda name: False) -> list[nn.Parameter]:
    """The scales and shifts of a model's BatchNorm, GroupNorm and LayerNorm layers.

    In a model without those, they are of its InstanceNorm, RMSNorm and like layers. A model with none is refused.

    Args:
        model: Any module.
        skip: Given a layer's name, says whether to leave it out.
    """
    if not has_usual_norm_layers(model):
        give_scales_and_shifts(model)
    adaptable = set(adaptable_layers(model))
    layers = [layer for name, layer in model.named_modules() if layer in adaptable and not skip(name)]
    parameters = [parameter for layer in layers for parameter in layer.parameters(recurse=False)]
    if not parameters:
        raise UserError(
            "This method trains the parameters of norm layers, such as BatchNorm, and the model has none. "
            f"{describe_left_out(model)}".strip()
        )
    warn_of_other_norm_layers(model)
    return parameters


def norm_parameters_if_any(model: nn.Module) -> list[nn.Parameter]:
    """For a method that can do without, and so adds none."""
    if _is_scripted(model) and not has_usual_norm_layers(model):
        raise UserError(describe_left_out(model))
    parameters = [parameter for layer in adaptable_layers(model) for parameter in layer.parameters(recurse=False)]
    warn_of_other_norm_layers(model)
    return parameters


def below_top_layers(model: nn.Module) -> list[nn.Parameter]:
    """The norm parameters that SAR and DeYO train."""
    names = [f"network.{name}" for name in model.top_layers] if isinstance(model, Member) else top_layers(model)
    return norm_parameters(model, lambda name: f"{name}.".startswith(tuple(f"{top}." for top in names)))


def normalise(layer: BatchNorm, features: Tensor, mean: Tensor | None, variance: Tensor | None) -> Tensor:
    return F.batch_norm(features, mean, variance, layer.weight, layer.bias, training=False, eps=layer.eps)


def stored(layer: BatchNorm) -> tuple[Tensor, Tensor]:
    mean, variance = layer.running_mean, layer.running_var
    assert mean is not None and variance is not None
    return mean, variance


def values_per_channel(features: Tensor) -> int:
    return features.numel() // features.shape[1]


def moments(features: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and biased variance per channel, without gradient."""
    features = features.detach().float()
    if features.device.type == "cpu":  # BatchNorm's own kernel is several times faster there
        return torch.batch_norm_update_stats(features, None, None, 0.0)
    variance, mean = torch.var_mean(features, [0, *range(2, features.dim())], correction=0)
    return mean, variance


def batch_statistics(layer: BatchNorm, features: Tensor) -> Tensor:
    if values_per_channel(features) == 1:  # one value has no variance
        if layer.running_mean is None:
            raise UserError(
                "A BatchNorm layer without stored statistics got one value per channel. Use a larger batch, or "
                "use_batch_statistics(model) in place of `running_mean = None`."
            )
        return normalise(layer, features, *stored(layer))
    return F.batch_norm(features, None, None, layer.weight, layer.bias, training=True, eps=layer.eps)


def tracking_statistics(layer: BatchNorm, features: Tensor) -> Tensor:
    """As in train mode: the batch's statistics, towards which the stored ones move by the layer's momentum."""
    if values_per_channel(features) == 1:
        return normalise(layer, features, *stored(layer))
    rate = 0.1 if layer.momentum is None else layer.momentum
    return F.batch_norm(features, *stored(layer), layer.weight, layer.bias, True, rate, layer.eps)


def blend(layer: BatchNorm, measured: Iterable[Tensor], alpha: float) -> tuple[Tensor, Tensor]:
    """The stored mean and variance, moved by `alpha` towards the measured ones (Schneider et al., 2020)."""
    mean, variance = (old.lerp(new.to(old), alpha) for old, new in zip(stored(layer), measured, strict=True))
    return mean, variance


def blended_statistics(alpha: float, layer: BatchNorm, features: Tensor) -> Tensor:
    """With the batch's unbiased variance, as in Marsden and Döbler's framework."""
    count = values_per_channel(features)
    if count == 1:
        return normalise(layer, features, *stored(layer))
    mean, variance = moments(features)
    return normalise(layer, features, *blend(layer, (mean, variance * count / (count - 1)), alpha))


def _has_own_forward(layer: BatchNorm) -> bool:
    return type(layer).forward not in (BatchNorm.forward, nn.SyncBatchNorm.forward)


def _forward(layer: BatchNorm, statistics: Statistics, features: Tensor) -> Tensor:
    # timm's BatchNormAct2d calls its own activation. Converted to torch's SyncBatchNorm, it keeps one and does not.
    activation = getattr(layer, "act", None) if _has_own_forward(layer) else None
    normalised = statistics(layer, features)
    return activation(normalised) if activation else normalised


def switch_layer(layer: BatchNorm, statistics: Statistics) -> None:
    """The layer keeps its class and its state dict, so adapted weights load into the original network."""
    if _has_own_forward(layer) and not hasattr(layer, "act"):
        raise UserError(f"{type(layer).__name__} has a forward pass of its own, so its statistics cannot be switched.")
    vars(layer)["forward"] = partial(_forward, layer, statistics)


def rule_of(layer: nn.Module) -> Statistics | None:
    """That of a switched layer. Other libraries replace `forward` too."""
    forward = vars(layer).get("forward")
    return forward.args[1] if isinstance(forward, partial) and forward.func is _forward else None


def use_statistics(model: nn.Module, statistics: Statistics | None) -> None:
    """Switch every BatchNorm layer of the model. None means the stored statistics."""
    if statistics:
        thaw_batch_norms(model)
    if statistics and any("BatchNorm" in type(layer).__name__ for layer in other_norm_layers(model)):
        warn_of_other_norm_layers(model)
    for layer in batch_norms(model):
        if statistics is None:
            vars(layer).pop("forward", None)
        else:
            switch_layer(layer, statistics)


@contextmanager
def using(statistics: Statistics | None, *models: nn.Module) -> Iterator[None]:
    """For models that otherwise use their stored statistics."""
    for model in models:
        use_statistics(model, statistics)
    try:
        yield
    finally:
        for model in models:
            use_statistics(model, None)


def use_batch_statistics(model: nn.Module) -> None:
    """Make every BatchNorm layer normalise by its batch, in place of `model.train()`.

    Args:
        model: It stays in eval mode, so dropout is off, and keeps its stored statistics.
    """
    use_statistics(model, batch_statistics)


def statistics_in_use(model: nn.Module) -> list[Statistics]:
    """One entry per layer that looks at its batch: a switched one, or one without stored statistics."""
    rules = []
    for layer in model.modules():
        if isinstance(layer, BatchNorm):
            if rule := rule_of(layer):
                rules.append(rule)
            elif layer.running_mean is None:
                rules.append(batch_statistics)
    return rules
