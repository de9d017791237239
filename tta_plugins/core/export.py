"""Adapted networks as ordinary modules."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn

from tta_plugins.core import norm
from tta_plugins.core.averaging import overwrite
from tta_plugins.errors import UserError
from tta_plugins.models.anatomy import cache_attention_biases, copy_of
from tta_plugins.models.member import Member

_CHUNK_PIXELS = 64 * 224**2


def _alphas_in_use(network: nn.Module) -> dict[str, float]:
    """By layer, the fraction of its statistics that comes from the batch."""
    alphas = {}
    for name, layer in network.named_modules():
        for rule in norm.statistics_in_use(layer) if isinstance(layer, norm.BatchNorm) else ():
            blended = isinstance(rule, partial) and rule.func is norm.blended_statistics
            alphas[name] = rule.args[0] if blended else 1.0  # type: ignore[attr-defined]
    return alphas


def _measure(alpha: float, seen: list[Tensor], layer: norm.BatchNorm, features: Tensor) -> Tensor:
    seen.append(torch.stack(norm.moments(features)))
    if norm.values_per_channel(features) == 1:
        return norm.normalise(layer, features, *norm.stored(layer))
    return norm.normalise(layer, features, *norm.blend(layer, seen[-1], alpha))


def ordinary_copy(network: nn.Module) -> nn.Module:
    """With nothing of the method that adapts it."""
    switched = [layer.forward for layer in network.modules() if norm.rule_of(layer)]
    copy = copy_of(network, shared=switched)  # a rule may hold its whole method
    for layer in copy.modules():
        if norm.rule_of(layer):
            del layer.forward
    cache_attention_biases(copy, True)
    copy.zero_grad()
    return copy


def in_chunks(images: Tensor) -> tuple[Tensor, ...]:
    """Of 64 images, or fewer large ones."""
    return images.tensor_split(-(-len(images) // max(2, min(64, _CHUNK_PIXELS // images.shape[2:].numel()))))


@torch.no_grad()
def with_statistics(network: nn.Module, images: Tensor, alphas: Mapping[str, float] | None = None) -> nn.Module:
    """An ordinary copy whose stored statistics have moved towards those of the images, by each layer's alpha."""
    alphas = _alphas_in_use(network) if alphas is None else alphas
    copy = ordinary_copy(network)
    measured: dict[norm.BatchNorm, tuple[float, list[Tensor]]] = {}
    for name, alpha in alphas.items() if images.shape[2:].numel() * len(images) > 1 else ():
        layer = copy.get_submodule(name)
        assert isinstance(layer, norm.BatchNorm)
        if layer.running_mean is None and layer.num_batches_tracked is not None:  # a port has removed them
            layer.running_mean = images.new_zeros(layer.num_features)
            layer.running_var, layer.track_running_stats = images.new_ones(layer.num_features), True
        if alpha and layer.running_mean is not None:
            measured[layer] = alpha, []
            norm.switch_layer(layer, partial(_measure, *measured[layer]))
    for chunk in in_chunks(images) if measured else ():
        copy(chunk)
    norm.use_statistics(copy, None)
    for layer, (alpha, seen) in measured.items():
        if seen:  # a side head may never run
            means, variances = torch.stack(seen, dim=1)
            pooled = means.mean(0), variances.mean(0) + means.var(0, correction=0)
            overwrite(norm.stored(layer), norm.blend(layer, pooled, alpha))
    return copy


def _combined(logits: Any, members: Sequence[Member], combine: str) -> Any:
    has_sigmoids = members[0].outputs.have_a_sigmoid_each
    if combine == "mean_logit":
        if not all(member.gives_probabilities for member in members):
            return logits.mean(0)
        return logits.mean(0).sigmoid() if has_sigmoids else logits.mean(0).softmax(1)
    probs = (logits.sigmoid() if has_sigmoids else logits.softmax(2)).mean(0)
    if combine == "mean_prob":
        return probs
    if has_sigmoids:
        return ((logits > 0).sum(0) + probs / 2) / (len(members) + 0.5)
    return (logits == logits.amax(2, keepdim=True)).sum(0) + probs / 2


def joined(members: Sequence[Member], example: Tensor, combine: str) -> nn.Module:
    """One module of the members' own networks that scores as a call does. `example` is a batch in [0, 1]."""
    networks = [member.network for member in members]
    graph, root = fx.Graph(), nn.ModuleDict({"members": nn.ModuleList(networks)})
    proxy: Any = partial(fx.Proxy, tracer=fx.proxy.GraphAppendingTracer(graph))
    images = proxy(graph.placeholder("images"))
    outputs = []
    if len({member.outputs.have_a_sigmoid_each for member in members}) > 1:
        raise UserError("Models with one output and models with two cannot be joined in one export.")
    for number, member in enumerate(members):
        output = proxy(graph.call_module(f"members.{number}", (images.node,)))
        given = member.network(member.as_network_input(example))
        if hasattr(given, "masks_queries_logits"):
            raise UserError(f"{member.name} answers by queries, and cannot be joined with others. Export it alone.")
        if not isinstance(given, Tensor):
            output = output.logits if hasattr(given, "logits") else output["out" if isinstance(given, dict) else 0]
        if member.gives_probabilities:
            output = output.logit(1e-7) if member.outputs.have_a_sigmoid_each else output.clamp_min(1e-12).log()
        outputs.append(output if member.outputs.lack_class_axis else member.task.at_image_size(output, images))
    graph.output(_combined(torch.stack(outputs), members, combine).node)
    return fx.GraphModule(root, graph).eval()
