"""CLESP+'s members as ordinary modules. Those can hold statistics and centring, but no view and no prior."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tta_plugins.errors import UserError
from tta_plugins.methods.clesp_plus.selection import kappa
from tta_plugins.methods.clesp_plus.statistics import EARLY, least_share
from tta_plugins.methods.parts.exporting import with_statistics
from tta_plugins.methods.parts.norm_layers import batch_norms
from tta_plugins.models.member import Member


def _logits(network: nn.Module, images: Tensor) -> Tensor:
    return torch.cat([network(chunk) for chunk in images.split(64)]).float()


def _shares(member: nn.Module, share: float, early_only: bool) -> dict[str, float]:
    layers, names = batch_norms(member), {layer: name for name, layer in member.named_modules()}
    blended = [layer for depth, layer in enumerate(layers) if depth < EARLY * len(layers) or not early_only]
    return {names[layer]: max(share, least_share(member)) for layer in blended}


def _centre(network: nn.Module, images: Tensor, logits: Tensor, centring: float) -> Tensor:
    """Through the bias of the head, where there is one. Returns the logits as they then are."""
    member = Member.of(network)
    try:
        head = member.head_layer(images)
    except UserError:
        return logits
    if not isinstance(head, nn.Linear) or head.bias is None:
        return logits
    centre = centring * logits.mean(0)
    head.bias[slice(None) if member.class_mask is None else member.class_mask] -= centre.to(head.bias)
    return logits - centre


def blended_copies(
    members: Sequence[nn.Module], images: Tensor, share: float, centring: Sequence[float], ordered: bool
) -> tuple[float, list[nn.Module]]:
    """A candidate on the images as given, with its kappa. A share of 0 leaves the statistics as stored."""
    copies, answers = [], []
    for member, amount in zip(members, centring, strict=True):
        copies.append(with_statistics(member, images, _shares(member, share, ordered) if share else {}))
        logits = _logits(copies[-1], images)
        answers.append(_centre(copies[-1], images, logits, amount) if amount and not ordered else logits)
    votes = torch.stack(answers).softmax(2).mean(0)
    return kappa(votes.square().sum(1).mean(), votes.mean(0)).item(), copies
