"""What CLESP+ finds out without labels: the best candidate, a change, uneven classes, and label correlation."""

import torch
from torch import Tensor

from tta_plugins.core.sample import descriptors
from tta_plugins.methods.views import DESPECKLED, GIVEN, LEAST_BATCH, RESTORED, SPAN, Memory, score
from tta_plugins.metrics.health import concentration
from tta_plugins.tasks.task import Task

SOURCE = "source"
CANDIDATES = (SOURCE, GIVEN, DESPECKLED, RESTORED)
FAR = 0.05  # a difference in score
HEAD_START_ON_PIXELS = 0.02  # the source's
PATIENCE = 2048  # images for which a finding stands without new evidence
CHANGE = 5.0  # standard errors
NEIGHBOURS = 8  # on each side
LEAST_CORRELATION = 0.015  # a change of domain in a shuffled stream gives up to about this
UNEVEN = 0.055  # class concentration


def _concentration_of(name: str, memory: Memory) -> float:
    """Of a candidate's votes in this trial."""
    (images, mix), (_, own_matches) = (memory.values[f"{name}/{part}"] for part in ("votes", "agreement"))
    return max(0.0, float(concentration(images * mix, images * own_matches)))


def candidate_scores(
    logits: dict[str, Tensor], images: int, memory: Memory, watch_skew: bool, task: Task
) -> dict[str, float]:
    """Adapting evens the answers out, which among uneven classes is wrong. So the source starts ahead."""
    scores = {name: score(name, each, images, memory) for name, each in logits.items()}
    classes = logits[SOURCE].shape[2]
    best = max(CANDIDATES[1:], key=scores.__getitem__)
    if not task.has_even_classes:
        scores[SOURCE] += HEAD_START_ON_PIXELS + FAR * (scores[SOURCE] + HEAD_START_ON_PIXELS > scores[best])
        return scores
    if not watch_skew or is_correlated(memory) or memory.values["source/votes"][0] < LEAST_BATCH:
        return scores
    of_source, of_best = _concentration_of(SOURCE, memory), _concentration_of(best, memory)
    # A source that has collapsed is uneven alone, and an uneven stream shows in both.
    scores[SOURCE] += of_source * of_best
    # Among few classes, a biased source can make an uneven stream look even. Evening it out then leaves many in doubt.
    scores[SOURCE] += (1 - scores[best]) ** 2 / classes
    if of_source > UNEVEN and scores[SOURCE] > scores[best]:
        scores[SOURCE] += FAR  # it answers alone
    return scores


def has_changed(images: Tensor, memory: Memory) -> bool:
    """Whether the latest images differ from the first `SPAN` since the last change, by Welch's test."""
    described = descriptors(images)
    recent = memory.last("recent descriptors", described, LEAST_BATCH)[-max(len(images), LEAST_BATCH) :]
    first = memory.values.get("trial descriptors", described[:0]).to(described)
    if len(first) >= LEAST_BATCH:
        standard_error = (first.var(0) / len(first) + recent.var(0) / len(recent)).sqrt()
        if ((first.mean(0) - recent.mean(0)).abs() > CHANGE * standard_error + 1e-3).any():
            memory.values["trial descriptors"] = described
            return True
    if len(first) < SPAN:
        memory.values["trial descriptors"] = torch.cat([first, described])
    return False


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


def is_correlated(memory: Memory) -> bool:
    return memory.values.get("correlated for", 0) > 0


def is_uneven(memory: Memory) -> bool:
    return memory.values.get("uneven", False) or is_correlated(memory)


def log_prior(probs: Tensor, memory: Memory) -> Tensor | float:
    """Takes note of a batch's answers. In a label-correlated stream, an image's prior is its neighbours' mean."""
    answers = memory.last("answers", probs, SPAN)
    memory.values["uneven"] = uneven = float(concentration(answers.sum(0), answers.square().sum())) > UNEVEN
    if _neighbours_are_alike(answers):
        memory.values["correlated for"] = PATIENCE
    else:  # within a long run there is nothing to correlate
        memory.values["correlated for"] = memory.values.get("correlated for", 0) - len(probs) if uneven else 0
    if not is_correlated(memory):
        return 0.0
    counts = _neighbours(len(probs), answers) @ answers + 1 / probs.shape[1]  # an even mix, as one more image
    return (counts / counts.mean(1, keepdim=True)).log()
