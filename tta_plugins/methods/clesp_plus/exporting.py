"""CLESP+ as ordinary networks: one candidate, frozen with the statistics of one condition."""

from __future__ import annotations

from collections import Counter
from contextlib import nullcontext
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from tta_plugins.core.ensemble import stacked
from tta_plugins.core.export import in_chunks, ordinary_copy, with_statistics
from tta_plugins.core.norm import batch_norms
from tta_plugins.core.optim import without_autocast
from tta_plugins.methods.clesp_plus.candidates import CANDIDATES, DESPECKLED, GIVEN, SOURCE, restored
from tta_plugins.methods.clesp_plus.constants import COMPONENTS, LEAST_BATCH
from tta_plugins.methods.clesp_plus.mixture import discriminant, principal_axes
from tta_plugins.methods.clesp_plus.selection import Selection, summarise
from tta_plugins.metrics.health import LEAST_CHANGED
from tta_plugins.models import filters
from tta_plugins.models.member import Member

if TYPE_CHECKING:
    from tta_plugins.methods.clesp_plus.method import CLESPPlus

_FOLDS = 4
_HEAD_WEIGHT = 2.0  # of the log density in a taught head. Its labels are better than those that the mixture starts from


def _frozen(method: CLESPPlus, candidate: str, images: Tensor, with_view: bool) -> list[nn.Module]:
    """Ordinary members that answer as the candidate does on these images."""
    with method.learning.undone(method.trained) if candidate == SOURCE else nullcontext():
        copies = [Member.of(ordinary_copy(member)) for member in method.members]
    if with_view and candidate in method.candidates.views:
        gain = torch.zeros(0) if candidate == DESPECKLED else filters.restoring_gain(restored(images)[1])
        for copy in copies:
            vars(copy.network)[filters.VIEW] = gain
    frozen = []
    for copy in copies:
        layers = [name for name, layer in copy.named_modules() if layer in batch_norms(layer)]
        alphas = method.blend.alphas(candidate, len(layers))
        frozen.append(with_statistics(copy, images, dict(zip(layers, alphas, strict=True))))
    return frozen


def _best(method: CLESPPlus, frozen: dict[str, list[nn.Module]], images: Tensor) -> str:
    """Frozen candidates answer a little otherwise than live ones, so they are scored anew."""
    selection = Selection(method.sharpness)
    for name, members in frozen.items():
        for part in in_chunks(images):
            summary = summarise(stacked(method.logits_of(member, part) for member in members), method.task.questions)
            selection.add(0, name, len(part), summary.cpu().double().numpy())
    selection.decide(0, len(images), method.head_start)
    return next(iter(selection.choice(0).scores))


def _head_change(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and the bias of the classes' log densities in a member's own features, given their labels."""
    centre = features.mean(0, keepdim=True)
    axes = principal_axes(features - centre, min(3 * COMPONENTS, len(features) // 2, features.shape[1]))
    weight, bias = (_HEAD_WEIGHT * each for each in discriminant((features - centre) @ axes, targets))
    return axes @ weight, bias - (centre @ axes @ weight)[0] + (targets.mean(0) + 1e-6).log()


def _teach_head(member: Member, images: Tensor, targets: Tensor) -> bool:
    """Unless the head would then agree no better with the targets, on images that it was not fitted to."""
    head = member.head_layer() if member.has_features(images) else None
    if not isinstance(head, nn.Linear) or head.bias is None or head.out_features == 1:
        return False
    features, logits = map(torch.cat, zip(*map(member.features_and_logits, in_chunks(images)), strict=True))
    features, logits, held_out = features.flatten(1).float(), logits.float(), torch.empty_like(targets)
    with without_autocast(images):
        for fold in range(_FOLDS):
            fitted_to = [place for place in range(len(images)) if place % _FOLDS != fold]
            weight, bias = _head_change(features[fitted_to], targets[fitted_to])
            held_out[fold::_FOLDS] = (logits + features @ weight + bias)[fold::_FOLDS]
        before, after = (targets.gather(1, each.argmax(1, keepdim=True)).mean() for each in (logits, held_out))
        if after <= before + LEAST_CHANGED:
            return False
        weight, bias = _head_change(features, targets)
    outputs = slice(None) if member.class_mask is None else member.class_mask
    head.weight[outputs] += weight.T.to(head.weight)
    head.bias[outputs] += bias.to(head.bias)
    return True


def _teach_heads(method: CLESPPlus, members: list[nn.Module], images: Tensor) -> bool:
    """So that they give the answers which the mixture has corrected. Says whether any has changed."""
    targets = torch.cat([method.predict(part).mean(0) for part in in_chunks(images)]).softmax(1)
    changed = [_teach_head(Member.of(member), images, targets) for member in members]
    return any(changed)


@torch.no_grad()
def export(method: CLESPPlus, images: Tensor, with_view: bool) -> list[nn.Module]:
    """For the commonest condition among the images. Without the view, each candidate gets them as they are."""
    conditions = method.conditions_of(images)
    commonest = Counter(conditions).most_common(1)[0][0]
    images = images[[place for place, each in enumerate(conditions) if each == commonest]]
    frozen = {name: _frozen(method, name, images, with_view) for name in CANDIDATES}
    if len(images) * method.task.rows_per_image(images) >= LEAST_BATCH:
        best = _best(method, frozen, images)
    else:  # too few to score by
        best = method.answering(commonest)[0] if method.selection.choice(commonest).images >= LEAST_BATCH else SOURCE
    name = best if with_view or best in (SOURCE, GIVEN) else "blended"
    fit = method.mixture.fits.rows.get(commonest)
    if fit and fit.weight is not None and len(images) >= LEAST_BATCH and _teach_heads(method, frozen[best], images):
        name = "adapted" if best == SOURCE else name
    for member in frozen[best]:
        vars(member)["exported_as"] = name
    return frozen[best]
