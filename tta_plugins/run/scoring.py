"""From members' logits and the labels to predictions, errors and the papers' diagnostics."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tta_plugins.core import losses
from tta_plugins.data.batches import Samples
from tta_plugins.models.member import as_outputs
from tta_plugins.names import RULES, UNKNOWN, UNLABELLED
from tta_plugins.records import predictions
from tta_plugins.records.predictions import Columns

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


class Scorer:
    """Keeps a few numbers per sample, and never the logits of a whole domain."""

    def __init__(self, samples: Samples, combine: str, has_energy: bool = True) -> None:
        """Outputs that are normalised already have no energy to tell unknown classes by."""
        self.samples, self.labels, self.combine = samples, torch.from_numpy(samples.labels), combine
        is_open = bool((self.labels == UNKNOWN).any())
        self._left_out = {"energy", "log_odds"} if not is_open else set() if has_energy else {"energy"}
        self._waiting: list[Tensor] = []
        self._columns: Columns = {}
        self.done = self._wrong = self._labelled = self._classes = 0

    def add(self, logits: Tensor, images: Tensor) -> None:
        self._waiting.append(logits.float().cpu())
        if sum(each.shape[1] for each in self._waiting) >= _CHUNK:
            self._score()

    def _score(self) -> None:
        if self._waiting:
            logits, self._waiting = torch.cat(self._waiting, dim=1), []
            self._classes = logits.shape[2]
            self.extend(_per_sample(logits, self.labels[self.done : self.done + logits.shape[1]], self.combine))

    def extend(self, part: Columns) -> None:
        """By the next samples' columns, as `columns` gave them to an interrupted run too."""
        for name in part.keys() - self._left_out:
            # Allocated once: small arrays that outlive a batch would fragment the heap, and memory would creep up.
            if name not in self._columns:
                self._columns[name] = np.empty((len(self.labels), *part[name].shape[1:]), part[name].dtype)
            self._columns[name][self.done : self.done + len(part[name])] = part[name]
        self.done += len(labelled := part["label"] >= 0)
        self._labelled += int(labelled.sum())
        self._wrong += int((part[self.combine] != part["label"])[labelled].sum())

    def running(self) -> dict[str, float]:
        """The metric so far, if there are labels."""
        return {"error": 100 * self._wrong / self._labelled} if self._labelled else {}

    def columns(self) -> Columns:
        self._score()
        return {name: values[: self.done] for name, values in self._columns.items()}

    def evenness(self) -> float:
        votes = torch.from_numpy(self.columns()["vote"]).bincount(minlength=self._classes)
        return float(losses.evenness(votes / votes.sum()))


class PixelScorer(Scorer):
    """Keeps a confusion matrix per domain: for each rule, then for each member."""

    def __init__(self, samples: Samples, combine: str, members: int, classes: int) -> None:
        super().__init__(samples, combine)
        self.matrices = np.zeros((len(samples.sources), len(RULES) + members, classes, classes), np.int64)

    def add(self, logits: Tensor, images: Tensor) -> None:
        for maps in as_outputs(logits, images).unbind(1):
            domain, index = self.samples.domains[self.done], self.samples.indices[self.done]
            self.done += 1
            if (mask := self.samples.sources[domain].mask(index, len(maps[0]))) is not None:
                self._count(self.matrices[domain], maps, mask)

    def _count(self, matrices: np.ndarray, maps: Tensor, mask: np.ndarray) -> None:
        rows = at_size(maps, mask.shape)
        alone = [each.argmax(1) for each in rows]
        combined = [losses.combine(rows, rule).argmax(1) if len(rows) > 1 else alone[0] for rule in RULES]
        for matrix, predicted in zip(matrices, combined + alone, strict=True):
            matrix += predictions.confusion_matrix(mask.ravel(), predicted.cpu().numpy(), len(matrix))

    def extend(self, part: Columns) -> None:
        self.done, self.matrices = self.done + len(part["label"]), self.matrices + part["confusion"]

    def running(self) -> dict[str, float]:
        total = self.matrices[:, RULES.index(self.combine)].sum(0)
        return {"mIoU": float(predictions.miou(total))} if total.any() else {}

    def columns(self) -> Columns:
        return {"label": self.labels[: self.done].numpy(), "confusion": self.matrices}


def at_size(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """One frame's (members, classes, height, width) as the rows of that many pixels. A mask is never scaled."""
    return (maps if maps.shape[2:] == size else F.interpolate(maps, size, mode="bilinear")).flatten(2).transpose(1, 2)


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
            "calibration_error": predictions.scores_of(predictions.stored(columns), combine)["ece"],
        }
    return found | predictions.member_diagnostics(columns, combine)


def summarise(columns: Columns, combine: str) -> dict[str, Any]:
    if "confusion" in columns:
        return {"samples": len(columns["label"]), "diagnostics": {}} | predictions.confusion_scores(
            columns["confusion"], combine
        )
    scores = predictions.scores_of(predictions.stored(columns), combine)
    return predictions.errors(columns, combine) | {"diagnostics": diagnose(columns, combine), "scores": scores}
