"""Every score beside the error. A new one is one entry of `SCORES`: runs, `verify` and reports all read that."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tta_plugins.catalogue import UNKNOWN
from tta_plugins.compat.records import forward_passes

Columns = dict[str, np.ndarray]
CONFIDENCE_STEPS = 65535  # a stored confidence counts these. 0 stands for one that is not known
BINS = 15


class Score(NamedTuple):
    """Of a domain's stored predictions and the rule that combines the members, or else of a whole record."""

    heading: str
    of_predictions: Callable[[Columns, str], float | None] | None = None  # None where it does not apply
    of_record: Callable[[Mapping[str, Any]], float | None] | None = None
    higher_is_better: bool = False
    follows_rule: bool = False  # whether it holds only under the rule that its run combined the members by
    always_shown: bool = False  # wherever it applies; the others only under --columns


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


SCORES = {
    "ece": Score("ECE", _calibration_error, follows_rule=True),
    "passes": Score("Passes", of_record=forward_passes),
    "adapted": Score("Adapted (%)", _adapted, higher_is_better=True, always_shown=True),
    "auroc": Score("AUROC", lambda columns, _: _auroc(columns, "energy"), higher_is_better=True, always_shown=True),
    "fpr95": Score("FPR95", _false_positives, always_shown=True),
    "auroc_confidence": Score(
        "AUROC by confidence",
        lambda columns, _: _auroc(columns, "confidence"),
        higher_is_better=True,
        follows_rule=True,
    ),
}


def scores_of(columns: Columns, combine: str) -> dict[str, float]:
    """Those that apply to one domain's stored predictions."""
    found = {name: score.of_predictions(columns, combine) for name, score in SCORES.items() if score.of_predictions}
    return {name: value for name, value in found.items() if value is not None}
