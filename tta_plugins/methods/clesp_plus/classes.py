"""Telling whether a stream's classes are uneven, or come in runs, and the prior that follows.

Few predicted classes do not prove runs, since members that collapse predict few too. But in a shuffled stream,
whatever the members do, neighbours are no more alike than any two images.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tta_plugins.methods.clesp_plus.memory import Memory
from tta_plugins.methods.clesp_plus.weighing import PATIENCE, SPAN
from tta_plugins.utils.crowding import crowding

NEIGHBOURS = 8  # on each side
LEAST_CORRELATION = 0.015  # a change of domain in a shuffled stream gives up to about this
UNEVEN, FEW = 0.055, 0.15  # crowding: from the first nothing is learned, and from the second there is a prior


class Classes(NamedTuple):
    look_even: bool
    log_prior: Tensor  # to add to the logits


def _neighbours(rows: int, among: Tensor) -> Tensor:
    """For each of the last `rows` images, which others are its neighbours."""
    places = torch.arange(len(among), device=among.device)
    distance = (places[-rows:, None] - places).abs()
    return ((distance > 0) & (distance <= NEIGHBOURS)).to(among)


def _neighbours_are_alike(probs: Tensor) -> bool:
    """By three standard errors."""
    centred, near = probs - probs.mean(0), _neighbours(len(probs), probs)
    likeness, pairs = centred @ centred.T, near.sum().clamp_min(1)
    standard_error = (likeness.square().mean() / (pairs / 2)).sqrt()
    least = LEAST_CORRELATION * likeness.diagonal().mean() + 3 * standard_error + 1e-6
    return bool((likeness * near).sum() / pairs > least)


def is_ordered(memory: Memory) -> bool:
    return memory.values.get("ordered for", 0) > 0


def judge_classes(restored: Tensor, answer: Tensor, memory: Memory) -> Classes:
    """From this batch's probabilities: the restored view's, which no centring has evened out, and the answer's."""
    answers, images = memory.last("answers", answer, SPAN), len(answer)
    crowded = float(crowding(answers.sum(0), answers.square().sum()))
    if _neighbours_are_alike(memory.last("restored answers", restored, SPAN)):
        memory.values["ordered for"] = PATIENCE
    else:  # within a long run there is nothing to correlate
        memory.values["ordered for"] = memory.values.get("ordered for", 0) - images if crowded > UNEVEN else 0
    evidence = _neighbours(images, answers) @ answers if is_ordered(memory) else answers.sum(0) * (crowded > FEW)
    counts = evidence + 1 / answer.shape[1]  # an even mix, as one more image
    return Classes(crowded <= UNEVEN and not is_ordered(memory), (counts / counts.mean(-1, keepdim=True)).log())
