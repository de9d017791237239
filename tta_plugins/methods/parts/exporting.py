"""An adapted network as an ordinary module: the statistics that it would take from a batch, stored in it."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

from tta_plugins.methods.parts import norm_layers
from tta_plugins.methods.parts.averaging import overwrite
from tta_plugins.methods.parts.norm_layers import BatchNorm
from tta_plugins.methods.parts.ownership import release
from tta_plugins.models.copying import copy_of

CALIBRATION_IMAGES = 256
_CHUNK = 64


def shares_in_use(network: nn.Module) -> dict[str, float]:
    """By layer, the share of its statistics that comes from the batch."""
    shares = {}
    for name, layer in network.named_modules():
        for rule in norm_layers.statistics_in_use(layer) if isinstance(layer, BatchNorm) else ():
            blended = isinstance(rule, partial) and rule.func is norm_layers.blended_statistics
            shares[name] = rule.args[0] if blended else 1.0  # type: ignore[attr-defined]
    return shares


def _measure(share: float, seen: list[Tensor], layer: BatchNorm, features: Tensor) -> Tensor:
    seen.append(torch.stack(norm_layers.moments(features)))
    if norm_layers.values_per_channel(features) == 1:
        return norm_layers.normalise(layer, features, *norm_layers.stored(layer))
    return norm_layers.normalise(layer, features, *norm_layers.blend(layer, seen[-1], share))


def ordinary_copy(network: nn.Module) -> nn.Module:
    """With nothing of the method that adapts it."""
    switched = [layer.forward for layer in network.modules() if norm_layers.rule_of(layer)]
    copy = copy_of(network, shared=switched)  # a rule may hold its whole method
    for layer in copy.modules():
        release(layer)
        if norm_layers.rule_of(layer):
            del layer.forward
    copy.zero_grad()
    return copy


@torch.no_grad()
def with_statistics(network: nn.Module, images: Tensor, shares: Mapping[str, float]) -> nn.Module:
    """An ordinary copy whose stored statistics have moved towards those of the images, by each layer's share."""
    copy = ordinary_copy(network)
    measured: dict[BatchNorm, tuple[float, list[Tensor]]] = {}
    for name, share in shares.items() if len(images) > 1 else ():
        layer = copy.get_submodule(name)
        assert isinstance(layer, BatchNorm)
        if layer.running_mean is None and layer.num_batches_tracked is not None:  # a port has removed them
            layer.running_mean = images.new_zeros(layer.num_features)
            layer.running_var, layer.track_running_stats = images.new_ones(layer.num_features), True
        if share and layer.running_mean is not None:
            measured[layer] = share, []
            norm_layers.switch_layer(layer, partial(_measure, *measured[layer]))
    for chunk in images.tensor_split(-(-len(images) // _CHUNK)) if measured else ():
        copy(chunk)
    norm_layers.use_statistics(copy, None)
    for layer, (share, seen) in measured.items():
        if seen:  # a side head may never run
            means, variances = torch.stack(seen, dim=1)
            pooled = means.mean(0), variances.mean(0) + means.var(0, correction=0)
            overwrite(norm_layers.stored(layer), norm_layers.blend(layer, pooled, share))
    return copy
