"""CLESP+'s members as ordinary modules. Those can hold statistics and centring, but no view and no prior."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tta_plugins.errors import UserError
from tta_plugins.methods.clesp_plus.candidates import Candidate
from tta_plugins.methods.clesp_plus.memory import Memory
from tta_plugins.methods.clesp_plus.weighing import score
from tta_plugins.methods.parts.exporting import with_statistics
from tta_plugins.methods.parts.norm_layers import batch_norms
from tta_plugins.models.member import Member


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


def as_candidate(
    candidate: Candidate, members: Sequence[nn.Module], images: Tensor, centring: Sequence[float], early_only: bool
) -> tuple[float, list[nn.Module]]:
    """Copies with the candidate's statistics of the images as given, after their score on those."""
    copies, answers = [], []
    for member, amount in zip(members, centring, strict=True):
        names = {layer: name for name, layer in member.named_modules()}
        layers = [names[layer] for layer in batch_norms(member)]
        shares = dict(zip(layers, candidate.shares(len(layers), early_only), strict=True))
        copies.append(with_statistics(member, images, shares))
        vars(copies[-1])["exported_as"] = candidate.name
        logits = torch.cat([copies[-1](chunk) for chunk in images.split(64)]).float()
        answers.append(_centre(copies[-1], images, logits, amount) if amount else logits)
    return score(candidate, torch.stack(answers), Memory()), copies
