"""Errors and further scores, from each image's predicted class and label."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from tta_plugins.names import RULES, UNKNOWN, UNLABELLED

Columns = dict[str, np.ndarray]
CONFIDENCE_STEPS = 65535  # a stored confidence counts these. 0 stands for one that is not known
BINS = 15


class ByRule(TypedDict):
    """A figure under each way to combine the members."""

    mean_logit: float | None
    mean_prob: float | None
    vote: float | None


class Score(NamedTuple):
    """Of a domain's stored predictions and the rule that combines the members, or else of a whole record."""

    heading: str
    of_predictions: Callable[[Columns, str], float | None] | None = None  # None where it does not apply
    of_record: Callable[[Mapping[str, Any]], float | None] | None = None
    higher_is_better: bool = False
    follows_rule: bool = False  # whether it holds only under the rule that its run combined the members by
    always_shown: bool = False  # wherever it applies; the others only under --columns
    shown_with: str = ""  # or wherever the stream's design has this entry

    def is_shown(self, design: Mapping[str, Any]) -> bool:
        return self.always_shown or self.shown_with in design


def calibration_bins(columns: Columns, combine: str) -> np.ndarray | None:
    """For each of 15 equal bins of confidence: the images, the sum of their confidence, and how many are right."""
    known = columns["label"] >= 0
    if "confidence" not in columns or not known.any() or not columns["confidence"].all():
        return None
    steps, right = columns["confidence"][known].astype(np.int64), (columns[combine] == columns["label"])[known]
    bins = (steps - 1) * BINS // CONFIDENCE_STEPS
    return np.stack([np.bincount(bins, each, BINS) for each in (np.ones(len(bins)), steps / CONFIDENCE_STEPS, right)])


def _calibration_error(columns: Columns, combine: str) -> float | None:
    if (bins := calibration_bins(columns, combine)) is None:
        return None
    images, confidence, right = bins
    return float(100 * np.abs(confidence - right).sum() / images.sum())


def _known_and_unknown(columns: Columns, column: str) -> tuple[np.ndarray, np.ndarray] | None:
    unknown = columns["label"] == UNKNOWN
    if column not in columns or unknown.all() or not unknown.any():
        return None
    if column == "energy" and len(np.unique(columns[column].round(4))) <= min(2, len(unknown) / 10):
        return None  # the method has normalised its outputs, and what is left of their order is rounding
    return np.sort(columns[column][~unknown]), np.sort(columns[column][unknown])


def _auroc(columns: Columns, column: str) -> float | None:
    """The chance that a known image scores above an unknown one. A tie counts half."""
    if (scores := _known_and_unknown(columns, column)) is None:
        return None
    known, unknown = scores
    below = np.searchsorted(unknown, known, "left") + np.searchsorted(unknown, known, "right")
    return float(50 * below.mean() / len(unknown))


def _false_positives(columns: Columns, combine: str) -> float | None:
    """The unknown images that pass the highest threshold which 95% of the known ones pass."""
    if (scores := _known_and_unknown(columns, "energy")) is None:
        return None
    known, unknown = scores
    return float(100 * (unknown >= known[len(known) // 20]).mean())


def _adapted(columns: Columns, combine: str) -> float | None:
    return float(100 * (1 - columns["skipped"].mean())) if "skipped" in columns else None


def _balanced_error(columns: Columns, combine: str) -> float | None:
    """The mean of the errors of the classes that occur."""
    known = columns["label"] >= 0
    if not known.any():
        return None
    _, classes, counts = np.unique(columns["label"][known], return_inverse=True, return_counts=True)
    return float(100 * np.mean(np.bincount(classes, (columns[combine] != columns["label"])[known]) / counts))


SCORES = {
    "ece": Score("ECE", _calibration_error, follows_rule=True),
    "passes": Score("Passes", of_record=lambda record: record.get("passes", {}).get("forward")),
    "adapted": Score("Adapted (%)", _adapted, higher_is_better=True, always_shown=True),
    "auroc": Score("AUROC", lambda columns, _: _auroc(columns, "energy"), higher_is_better=True, always_shown=True),
    "fpr95": Score("FPR95", _false_positives, always_shown=True),
    "auroc_confidence": Score(
        "AUROC by confidence",
        lambda columns, _: _auroc(columns, "log_odds" if "log_odds" in columns else "confidence"),
        higher_is_better=True,
        follows_rule=True,
    ),
    "balanced_error": Score("Balanced error", _balanced_error, follows_rule=True, shown_with="imbalance"),
}


def scores_of(columns: Columns, combine: str) -> dict[str, float]:
    """Those that apply to one domain's stored predictions."""
    found = {name: score.of_predictions(columns, combine) for name, score in SCORES.items() if score.of_predictions}
    return {name: value for name, value in found.items() if value is not None}


OF_SOURCE = {f"source_{name}": name for name in ("members", *RULES)}
"""An offline run also stores the predictions of the unadapted members."""


def of_source(columns: Columns) -> Columns | None:
    """The columns with the unadapted members' predictions in place of the others, if they are stored."""
    if not OF_SOURCE.keys() & columns.keys():
        return None
    return columns | {name: columns[stored] for stored, name in OF_SOURCE.items()}


def in_steps(confidence: np.ndarray) -> np.ndarray:
    """Probabilities as they are stored."""
    return np.nan_to_num(np.ceil(confidence.astype(float).clip(1e-9, 1) * CONFIDENCE_STEPS))


def select(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def by_domain(columns: Columns, domains: int) -> list[Columns]:
    order = np.argsort(columns["domain"], kind="stable")
    starts = np.searchsorted(columns["domain"][order], range(1, domains))
    return [select(columns, rows) for rows in np.split(order, starts)]


def errors(columns: Columns, combine: str) -> dict[str, Any]:
    """In percent, of the images of known classes. None for images without labels."""
    labels, known = columns["label"], columns["label"] >= 0

    def error(predicted: np.ndarray) -> float | None:
        if (labels == UNLABELLED).any() or not known.any():
            return None
        return 100 * int((predicted != labels)[known].sum()) / int(known.sum())

    return {
        "samples": len(labels),
        "error": error(columns[combine]),
        "errors": {rule: error(columns[rule]) for rule in RULES},
        "member_errors": [error(member) for member in columns["members"].T],
    }


def member_diagnostics(columns: Columns, combine: str) -> dict[str, float]:
    """Those diagnostics that the stored predictions suffice for, in percent."""
    members, scored = columns["members"], errors(columns, combine)
    votes = np.stack([(members == member[:, None]).sum(1) for member in members.T], axis=1)
    most = votes.max(1)
    found = {
        "tie_rate": float(100 * ((votes == most[:, None]).sum(1) > most).mean()),
        "agreement": float(100 * (most == members.shape[1]).mean()),
    }
    if scored["error"] is not None:
        mean_member_error = float(np.mean(scored["member_errors"]))
        diversity = mean_member_error - scored["error"]
        found |= {"accuracy": 100 - scored["error"], "mean_member_error": mean_member_error, "diversity": diversity}
    return found


def mean_error(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return math.fsum(known) / len(known) if known else None
