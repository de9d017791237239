"""Several networks as one module that is made of torch's own classes alone."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx, nn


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
