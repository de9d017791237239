"""A segmenter's answers at a mask's size, without ever holding its logits at that size."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tta_plugins.core import losses

_VALUES_AT_ONCE = 2**21


def _between(length: int, enlarged: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """As bilinear `interpolate` places each pixel: the one before it, the one after, and its nearness to that."""
    places = ((torch.arange(enlarged, device=device) + 0.5) * (length / enlarged) - 0.5).clamp_min(0)
    before = places.long()
    return before, (before + 1).clamp_max(length - 1), places - before


def _answers(logits: Tensor, rules: Sequence[str]) -> Tensor:
    return torch.stack([each.argmax(1) for each in (*(losses.combine(logits, rule) for rule in rules), *logits)])


def enlarged_answers(maps: Tensor, size: tuple[int, ...], rules: Sequence[str] = ()) -> np.ndarray:
    """The classes that (members, classes, height, width) logits give when enlarged: by each rule, then each member.

    Between four pixels at which all members give one class, every rule gives it too. Only the others are worked out.
    """
    members, classes, height, width = maps.shape
    rows, at_once = maps.flatten(2).transpose(1, 2).contiguous(), max(1, _VALUES_AT_ONCE // (members * classes))
    if (height, width) == tuple(size):
        answers = torch.cat([_answers(part, rules).short() for part in rows.split(at_once, dim=1)], dim=1)
        return answers.view(-1, *size).cpu().numpy()
    above, below, down = _between(height, size[0], maps.device)
    left, right, across = _between(width, size[1], maps.device)
    own = rows.argmax(2).short().view(members, height, width)
    agreed = own[0].where((own == own[0]).all(0), -1)
    agreed[:-1] = agreed[:-1].where(agreed[:-1] == agreed[1:], -1)
    agreed[:, :-1] = agreed[:, :-1].where(agreed[:, :-1] == agreed[:, 1:], -1)
    answers = agreed.index_select(1, left).index_select(0, above).repeat(len(rules) + members, 1, 1)
    for places in (answers[0] < 0).nonzero().split(at_once):
        y, x = places.unbind(1)
        corners = [rows.index_select(1, line[y] * width + side[x]) for line in (above, below) for side in (left, right)]
        upper, lower = corners[0].lerp(corners[1], across[x, None]), corners[2].lerp(corners[3], across[x, None])
        answers[:, y, x] = _answers(upper.lerp(lower, down[y, None]), rules).short()
    return answers.cpu().numpy()
