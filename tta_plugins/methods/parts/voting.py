"""How members' logits, (members, batch, classes), become one answer."""

from typing import NamedTuple

import torch
from torch import Tensor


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
