"""Scoring a classifier: from the members' logits to a few numbers for each image."""

import numpy as np
import torch
from torch import Tensor

from tta_plugins.core import losses
from tta_plugins.data.batches import Samples
from tta_plugins.metrics.scores import Columns
from tta_plugins.names import RULES, UNKNOWN
from tta_plugins.tasks.task import Scorer, Scoring

_CHUNK = 50  # samples scored at once, so that a batch of one is not dominated by its scoring


def _per_sample(logits: Tensor, labels: Tensor, combine: str) -> Columns:
    election = losses.elect(logits)
    soft_label = losses.of_member(logits, election.teacher)
    predicted = {rule: losses.combine(logits, rule).argmax(1) for rule in RULES}
    output = losses.ensemble_logits(logits, combine)
    truth, answer = labels.clamp_min(0).view(-1, 1), predicted[combine][:, None]
    columns = predicted | {
        "label": labels,
        "members": logits.argmax(2).T,
        "decided": election.decided,
        "teacher": election.teacher,
        "clesp_loss": losses.cross_entropy(logits, soft_label).mean(0),
        "entropy": losses.entropy(logits).mean(0),
        "loss": -output.log_softmax(1).gather(1, truth)[:, 0],
        "member_loss": -logits.log_softmax(2).mean(0).gather(1, truth)[:, 0],
        "confidence": output.softmax(1).gather(1, answer)[:, 0],
        "energy": logits.mean(0).logsumexp(1),
        # The log odds of that confidence, which keep the order of sure answers where a probability rounds to 1.
        "log_odds": output.gather(1, answer)[:, 0] - output.scatter(1, answer, -torch.inf).logsumexp(1),
    }
    return {name: values.numpy() for name, values in columns.items()}


class ImageScorer(Scorer):
    """Never keeps the logits of a whole domain."""

    def __init__(self, samples: Samples, scoring: Scoring) -> None:
        super().__init__(samples, scoring)
        self.labels = torch.from_numpy(samples.labels)
        self._left_out: set[str] = set()
        if not (self.labels == UNKNOWN).any():
            self._left_out = {"energy", "log_odds"}
        elif not scoring.has_raw_logits:  # normalised outputs have no energy to tell unknown classes by
            self._left_out = {"energy"}
        self._waiting: list[Tensor] = []
        self._columns: Columns = {}
        self._wrong = self._labelled = 0

    def add(self, logits: Tensor, images: Tensor) -> None:
        self._waiting.append(logits.float().cpu())
        if sum(each.shape[1] for each in self._waiting) >= _CHUNK:
            self._score()

    def _score(self) -> None:
        if self._waiting:
            logits, self._waiting = torch.cat(self._waiting, dim=1), []
            labels = self.labels[self.done : self.done + logits.shape[1]]
            self.extend(_per_sample(logits, labels, self.scoring.combine))

    def extend(self, part: Columns) -> None:
        for name in part.keys() - self._left_out:
            # Allocated once: small arrays that outlive a batch would fragment the heap, and memory would creep up.
            if name not in self._columns:
                self._columns[name] = np.empty((len(self.labels), *part[name].shape[1:]), part[name].dtype)
            self._columns[name][self.done : self.done + len(part[name])] = part[name]
        labelled = part["label"] >= 0
        self.done += len(labelled)
        self._labelled += int(labelled.sum())
        self._wrong += int((part[self.scoring.combine] != part["label"])[labelled].sum())

    def running(self) -> dict[str, float]:
        return {"error": 100 * self._wrong / self._labelled} if self._labelled else {}

    def columns(self) -> Columns:
        self._score()
        return {name: values[: self.done] for name, values in self._columns.items()}
