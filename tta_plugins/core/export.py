"""Adapted networks as ordinary modules."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn

from tta_plugins.core import norm
from tta_plugins.core.averaging import overwrite
from tta_plugins.core.norm import BatchNorm
from tta_plugins.models.anatomy import copy_of

CALIBRATION_IMAGES = 256
_CHUNK = 64
CLAIM = "_adapted_by"  # the attribute by which a method marks its networks


def _alphas_in_use(network: nn.Module) -> dict[str, float]:
    """By layer, the fraction of its statistics that comes from the batch."""
    alphas = {}
    for name, layer in network.named_modules():
        for rule in norm.statistics_in_use(layer) if isinstance(layer, BatchNorm) else ():
            blended = isinstance(rule, partial) and rule.func is norm.blended_statistics
            alphas[name] = rule.args[0] if blended else 1.0  # type: ignore[attr-defined]
    return alphas


def _measure(alpha: float, seen: list[Tensor], layer: BatchNorm, features: Tensor) -> Tensor:
    seen.append(torch.stack(norm.moments(features)))
    if norm.values_per_channel(features) == 1:
        return norm.normalise(layer, features, *norm.stored(layer))
    return norm.normalise(layer, features, *norm.blend(layer, seen[-1], alpha))


def ordinary_copy(network: nn.Module) -> nn.Module:
    """With nothing of the method that adapts it."""
    switched = [layer.forward for layer in network.modules() if norm.rule_of(layer)]
    copy = copy_of(network, shared=switched)  # a rule may hold its whole method
    for layer in copy.modules():
        vars(layer).pop(CLAIM, None)
        if norm.rule_of(layer):
            del layer.forward
    copy.zero_grad()
    return copy


@torch.no_grad()
def with_statistics(network: nn.Module, images: Tensor, alphas: Mapping[str, float] | None = None) -> nn.Module:
    """An ordinary copy whose stored statistics have moved towards those of the images, by each layer's alpha."""
    alphas = _alphas_in_use(network) if alphas is None else alphas
    copy = ordinary_copy(network)
    measured: dict[BatchNorm, tuple[float, list[Tensor]]] = {}
    for name, alpha in alphas.items() if len(images) > 1 else ():
        layer = copy.get_submodule(name)
        assert isinstance(layer, BatchNorm)
        if layer.running_mean is None and layer.num_batches_tracked is not None:  # a port has removed them
            layer.running_mean = images.new_zeros(layer.num_features)
            layer.running_var, layer.track_running_stats = images.new_ones(layer.num_features), True
        if alpha and layer.running_mean is not None:
            measured[layer] = alpha, []
            norm.switch_layer(layer, partial(_measure, *measured[layer]))
    for chunk in images.tensor_split(-(-len(images) // _CHUNK)) if measured else ():
        copy(chunk)
    norm.use_statistics(copy, None)
    for layer, (alpha, seen) in measured.items():
        if seen:  # a side head may never run
            means, variances = torch.stack(seen, dim=1)
            pooled = means.mean(0), variances.mean(0) + means.var(0, correction=0)
            overwrite(norm.stored(layer), norm.blend(layer, pooled, alpha))
    return copy


def joined(
    networks: Sequence[nn.Module], named_outputs: Sequence[bool], probabilities: Sequence[bool], combine: str
) -> nn.Module:
    """The lists say which of them return an object with `.logits`, and which probabilities. It scores as a call."""
    graph, root = fx.Graph(), nn.ModuleDict({"members": nn.ModuleList(networks)})
    images, outputs = graph.placeholder("images"), []
    for number, named in enumerate(named_outputs):
        output = graph.call_module(f"members.{number}", (images,))
        output = graph.call_function(getattr, (output, "logits")) if named else output
        if probabilities[number]:
            output = graph.call_method("log", (graph.call_method("clamp_min", (output, 1e-12)),))
        outputs.append(output)
    logits: Any = fx.Proxy(graph.call_function(torch.stack, (outputs,)))
    if combine == "vote":
        scores = (logits == logits.amax(2, keepdim=True)).sum(0) + logits.softmax(2).mean(0) / 2
    else:
        scores = (logits.softmax(2) if combine == "mean_prob" else logits).mean(0)
    if combine == "mean_logit" and all(probabilities):
        scores = scores.softmax(1)
    graph.output(scores.node)
    return fx.GraphModule(root, graph).eval()
