"""Losses and votes. A member's logits are (N, classes), and an ensemble's (members, N, classes)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


def cross_entropy(student: Tensor, target: Tensor) -> Tensor:
    return -(target.float().softmax(-1) * student.float().log_softmax(-1)).sum(-1)


def entropy(logits: Tensor) -> Tensor:
    """The entropy of the softmax of each row, in nats and in float32.

    Args:
        logits: Of shape (..., classes). The result has the shape (...).
    """
    return cross_entropy(logits, logits)


def kl_divergence(student: Tensor, target: Tensor) -> Tensor:
    return cross_entropy(student, target) - entropy(target)


def symmetric_cross_entropy(student: Tensor, target: Tensor) -> Tensor:
    return (cross_entropy(student, target) + cross_entropy(target, student)) / 2


TO_TARGET = {"cross_entropy": cross_entropy, "kl": kl_divergence, "symmetric": symmetric_cross_entropy}


def uniform_like(probs: Tensor) -> Tensor:
    return torch.full_like(probs, 1 / probs.shape[-1])


def batch_rate(batch_size: int, classes: int) -> float:
    """A batch's weight in a running class mix. The mix spans 200 samples, or four per class if that is more."""
    return min(1.0, batch_size / max(200, 4 * classes))


def evenness(mix: Tensor) -> Tensor:
    """The entropy of a class distribution, from 0 (one class) to 1 (uniform)."""
    return -(mix * mix.clamp_min(1e-12).log()).sum(-1) / math.log(mix.shape[-1])


def balance(probs: Tensor, history: Tensor, rate: float) -> Tensor:
    """Rescale the classes until each has the same total, over this batch and, weighted 1 - `rate`, earlier ones."""
    for _ in range(3):
        totals = history.lerp(probs.mean(0), rate).clamp_min(1e-12)
        probs, history = probs / totals, history / totals
        probs, history = probs / probs.sum(1, keepdim=True), history / history.sum()
    return probs


class Election(NamedTuple):
    scores: Tensor  # (batch, classes): highest at the voted class
    decided: Tensor  # (batch,): false where several classes share the most votes
    teacher: Tensor  # (batch,): the member most confident of the voted class


@torch.no_grad()
def elect(logits: Tensor) -> Election:
    """The majority vote. Among tied classes, the one with the highest mean probability wins."""
    probs = logits.softmax(2)
    votes = torch.zeros_like(probs).scatter_(2, logits.argmax(2, keepdim=True), 1.0).sum(0)
    decided = (votes == votes.amax(1, keepdim=True)).sum(1) == 1
    scores = votes + probs.mean(0) / 2  # less than one vote, so it only breaks ties
    voted = scores.argmax(1).view(1, -1, 1).expand(len(logits), -1, 1)
    return Election(scores, decided, probs.gather(2, voted).squeeze(2).argmax(0))


def of_member(logits: Tensor, member: Tensor) -> Tensor:
    """For each sample, the logits of the member that `member` names."""
    return logits.gather(0, member.view(1, -1, 1).expand(1, -1, logits.shape[2])).squeeze(0)


def combine(logits: Tensor, rule: str) -> Tensor:
    """Scores whose argmax is the ensemble's prediction."""
    if rule == "vote":
        return elect(logits).scores
    return (logits.softmax(2) if rule == "mean_prob" else logits).mean(0)


def ensemble_logits(logits: Tensor, rule: str) -> Tensor:
    """Logits whose softmax stands for the ensemble's probabilities. Under the vote, they are the teacher's."""
    if rule == "vote":
        return of_member(logits, elect(logits).teacher)
    return logits.log_softmax(2).logsumexp(0) if rule == "mean_prob" else logits.mean(0)
