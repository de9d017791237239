"""Weighing the candidates, and resting those that lose. It knows nothing of the method that answers for them."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tta_plugins.methods.clesp_plus.candidates import CANDIDATES, DESPECKLED, RESTORED, SOURCE, Candidate
from tta_plugins.methods.clesp_plus.memory import Memory
from tta_plugins.methods.clesp_plus.mirroring import notice_misleading_mirror

SHARPNESS = 30.0  # from a difference in score to one in the log of a weight
SPAN = 192  # images over which a candidate is judged
PATIENCE = 2048  # images for which a finding stands without new evidence
FAR = 1.5  # a difference in the log of a weight
HEAD_START = 0.08  # the source's, over the class count: among few classes, a merely shifted boundary can score well
CROWDING = 0.15  # of the score, for each factor of e by which votes match more often than among even classes


def _crowding(by_chance: float, classes: int) -> float:
    """Among many classes, matches by chance are too rare to lower a score, even for votes that crowd onto a tenth.

    Beyond that tenth, or ten classes, the stream itself is probably uneven, and no candidate should gain by hiding it.
    """
    most = min(10 / classes, 0.1)
    return CROWDING * math.log(min(by_chance, most) / min(1 / classes, most))


def score(candidate: Candidate, logits: Tensor, memory: Memory) -> float:
    """How much more often two votes match on one image than on different ones, as a part of what is possible.

    A vote is a draw from the softmax of a member chosen at random, so one member is enough.
    """
    votes, classes = logits.softmax(2).mean(0), logits.shape[2]
    on_one_image = memory.mean(f"{candidate.name}/agreement", votes.square().sum(1).mean(), len(votes), SPAN)
    by_chance = memory.mean(f"{candidate.name}/votes", votes.mean(0), len(votes), SPAN).square().sum()
    head_start = HEAD_START / classes if candidate is SOURCE else 0.0
    return (
        ((on_one_image - by_chance) / (1 - by_chance + 1e-4)).item() + head_start - _crowding(by_chance.item(), classes)
    )


def weighted_mean(logits: dict[Candidate, Tensor], scores: dict[Candidate, float], sharpness: float) -> Tensor:
    weights = (sharpness * torch.tensor([scores[candidate] for candidate in logits])).softmax(0).tolist()
    return torch.stack([weight * each for weight, each in zip(weights, logits.values(), strict=True)]).sum(0)


def answers(
    logits_of: Callable[[Candidate], Tensor], candidates: Sequence[Candidate], memory: Memory
) -> dict[Candidate, Tensor]:
    logits = {candidate: logits_of(candidate) for candidate in candidates}
    if DESPECKLED in logits and notice_misleading_mirror(logits[DESPECKLED], logits[RESTORED], memory):
        memory.forget(f"{DESPECKLED.name}/")
        logits[DESPECKLED] = logits_of(DESPECKLED)
    return logits


def weighed(
    logits_of: Callable[[Candidate], Tensor], memory: Memory, sharpness: float
) -> tuple[Tensor, Candidate, float]:
    """The weighted mean of the candidates' (members, batch, classes), then the one that leads and its score."""
    age, resting, best_at_trial = memory.values.get("trial", (0, [], 0.0))
    logits = answers(logits_of, [candidate for candidate in CANDIDATES if candidate.name not in resting], memory)
    scores = {candidate: score(candidate, logits[candidate], memory) for candidate in logits}

    stream_has_changed = age >= SPAN and sharpness * abs(max(scores.values()) - best_at_trial) > FAR
    if stream_has_changed or age >= PATIENCE:  # a new trial, from this batch on
        for candidate in [candidate for candidate in CANDIDATES if candidate.name in resting]:
            memory.forget(f"{candidate.name}/")
            logits[candidate] = logits_of(candidate)
            scores[candidate] = score(candidate, logits[candidate], memory)
        age, resting = 0, []

    leader, images = max(scores, key=scores.__getitem__), logits[RESTORED].shape[1]
    if age < SPAN <= age + images:  # the trial ends
        best_at_trial = scores[leader]
        losers = [candidate for candidate in CANDIDATES if sharpness * (best_at_trial - scores[candidate]) > FAR]
        resting = [candidate.name for candidate in losers if candidate is not RESTORED]  # learning needs that view
    memory.values["trial"] = age + images, resting, best_at_trial
    return weighted_mean(logits, scores, sharpness), leader, scores[leader]
