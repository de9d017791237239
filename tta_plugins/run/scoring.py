"""From members' logits and the labels to predictions, errors and the papers' diagnostics."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tta_plugins.core import losses
from tta_plugins.names import RULES, UNKNOWN, UNLABELLED
from tta_plugins.records.predictions import Columns, errors, member_diagnostics, scores_of, stored

_CHUNK = 200  # samples scored at once, so that a batch of one is not dominated by its scoring


def _per_sample(logits: Tensor, labels: Tensor, combine: str) -> Columns:
    election = losses.elect(logits)
    soft_label = losses.of_member(logits, election.teacher)
    predicted = {rule: losses.combine(logits, rule).argmax(1) for rule in RULES}
    output = losses.ensemble_logits(logits, combine)
    truth = labels.clamp_min(0).view(-1, 1)
    columns = predicted | {
        "label": labels,
        "members": logits.argmax(2).T,
        "decided": election.decided,
        "teacher": election.teacher,
        "clesp_loss": losses.cross_entropy(logits, soft_label).mean(0),
        "entropy": losses.entropy(logits).mean(0),
        "loss": -output.log_softmax(1).gather(1, truth)[:, 0],
        "member_loss": -logits.log_softmax(2).mean(0).gather(1, truth)[:, 0],
        "confidence": output.softmax(1).gather(1, predicted[combine][:, None])[:, 0],
        "energy": logits.mean(0).logsumexp(1),
    }
    return {name: values.numpy() for name, values in columns.items()}


class Scorer:
    """Keeps a few numbers per sample, and never the logits of a whole domain."""

    def __init__(self, labels: np.ndarray, combine: str) -> None:
        self.labels, self.combine = torch.from_numpy(labels), combine
        self._waiting: list[Tensor] = []
        self._columns: Columns = {}
        self._scored = self._wrong = self._labelled = 0
        self._classes = 0

    def add(self, logits: Tensor) -> None:
        self._waiting.append(logits.float().cpu())
        if len(self._waiting) * logits.shape[1] >= _CHUNK:
            self._score()

    def _score(self) -> None:
        if self._waiting:
            logits, self._waiting = torch.cat(self._waiting, dim=1), []
            part = _per_sample(logits, self.labels[self._scored : self._scored + logits.shape[1]], self.combine)
            for name, values in part.items():
                # Allocated once: small arrays that outlive a batch would fragment the heap, and memory would creep up.
                if name not in self._columns:
                    self._columns[name] = np.empty((len(self.labels), *values.shape[1:]), values.dtype)
                self._columns[name][self._scored : self._scored + len(values)] = values
            self._scored += logits.shape[1]
            labelled = part["label"] >= 0
            self._labelled += int(labelled.sum())
            self._wrong += int((part[self.combine] != part["label"])[labelled].sum())
            self._classes = logits.shape[2]

    def running_error(self) -> str:
        return f"error {100 * self._wrong / self._labelled:.1f}%" if self._labelled else ""

    def columns(self) -> Columns:
        self._score()
        has_unknowns = bool((self.labels == UNKNOWN).any())
        return {name: values for name, values in self._columns.items() if name != "energy" or has_unknowns}

    def evenness(self) -> float:
        votes = torch.from_numpy(self.columns()["vote"]).bincount(minlength=self._classes)
        return float(losses.evenness(votes / votes.sum()))


def diagnose(columns: Columns, combine: str) -> dict[str, Any]:
    """Shares and errors are in percent, losses in nats."""
    decided, members = columns["decided"], columns["members"]
    teachers = np.bincount(columns["teacher"][decided], minlength=members.shape[1])
    found: dict[str, Any] = {
        "clesp_loss": float(columns["clesp_loss"][decided].mean()) if decided.any() else None,
        "member_entropy": float(columns["entropy"].mean()),
        "teacher_share": (100 * teachers / max(teachers.sum(), 1)).tolist(),
    }
    if (known := columns["label"] >= 0).any() and (columns["label"] != UNLABELLED).all():
        found |= {
            "cross_entropy": float(columns["loss"][known].mean()),
            "member_cross_entropy": float(columns["member_loss"][known].mean()),
            "calibration_error": scores_of(stored(columns), combine)["ece"],
        }
    return found | member_diagnostics(columns, combine)


def summarise(columns: Columns, combine: str) -> dict[str, Any]:
    scores = scores_of(stored(columns), combine)
    return errors(columns, combine) | {"diagnostics": diagnose(columns, combine), "scores": scores}
