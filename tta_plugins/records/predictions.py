"""Per-sample predictions, and the one place where errors and scores are computed from them."""

import io
import math
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tta_plugins.errors import UserError, explaining
from tta_plugins.names import IGNORED, RULES, UNKNOWN, UNLABELLED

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
}


def scores_of(columns: Columns, combine: str) -> dict[str, float]:
    """Those that apply to one domain's stored predictions."""
    found = {name: score.of_predictions(columns, combine) for name, score in SCORES.items() if score.of_predictions}
    return {name: value for name, value in found.items() if value is not None}


STORED = ("domain", "index", "label", "members", *RULES)
"""In stream order. `domain` is a position in the record's list; `members` is (samples, members); no label is -1,
and an unknown class -2."""

OF_SOURCE = {f"source_{name}": name for name in ("members", *RULES)}
"""An offline run adds the predictions of the unadapted members."""


OPTIONAL = {"confidence": np.uint16, "energy": np.float32, "log_odds": np.float32, "skipped": np.uint8}
"""Older runs lack the first. The next two are for streams with unknown classes, and the last for timed ones."""

OF_FRAMES = ("domain", "index", "label", "confusion")
"""A segmenter's. `label` is 0 where there is a mask, and `confusion` is (domains, rules + members, K, K)."""


def stored(columns: Columns) -> Columns:
    """As `predictions.npz` holds them."""
    kept = {name: columns[name] for name in (*STORED, *OF_SOURCE, *OPTIONAL, "confusion") if name in columns}
    if "confidence" in kept and kept["confidence"].dtype.kind == "f":
        kept["confidence"] = np.nan_to_num(np.ceil(kept["confidence"].astype(float).clip(1e-9, 1) * CONFIDENCE_STEPS))
    return {
        name: values.astype(OPTIONAL.get(name, np.int64 if name == "confusion" else np.int32))
        for name, values in kept.items()
    }


def join(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in set(parts[0]).intersection(*parts)}


def select(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: values[rows] for name, values in columns.items() if name != "confusion"}


def of_domain(columns: Columns, rows: np.ndarray, number: int) -> Columns:
    return select(columns, rows) | ({"confusion": columns["confusion"][number]} if "confusion" in columns else {})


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


def to_bytes(columns: Columns) -> bytes:
    smallest: dict[str, Any] = {
        name: values if name in OPTIONAL else values.astype(np.min_scalar_type(-max(int(values.max()), 0) - 2))
        for name, values in stored(columns).items()
    }
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **smallest)
    return buffer.getvalue()


def from_bytes(content: bytes, most_bytes: int) -> Columns:
    """Safe on a stranger's file: nothing is unpickled, and nothing larger than `most_bytes` is unpacked."""
    with explaining(
        "the predictions cannot be read", Exception
    ):  # those of zipfile, zlib and NumPy share no base class
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(item.file_size for item in archive.infolist()) > most_bytes:
                raise ValueError(f"it unpacks to more than {most_bytes:,} bytes")
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            of_images = (*STORED, *(OF_SOURCE if "source_members" in arrays else ()))
            columns = {name: arrays[name] for name in (OF_FRAMES if "confusion" in arrays else of_images)}
            columns |= {name: arrays[name] for name in OPTIONAL if name in arrays}
    for name, values in columns.items():
        dimensions = 4 if name == "confusion" else 1 + name.endswith("members")
        is_array = isinstance(values, np.ndarray) and values.ndim == dimensions
        well_formed = is_array and (values.dtype == OPTIONAL[name] if name in OPTIONAL else values.dtype.kind in "iu")
        if not well_formed or (name != "confusion" and len(values) != len(columns["domain"])):
            raise UserError(f"the predictions' column '{name}' has the wrong type or shape")
    return columns


def confusion_matrix(mask: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Its rows are the true classes."""
    cells = (mask.astype(np.int64) * classes + predicted)[mask != IGNORED]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def class_ious(matrices: np.ndarray) -> np.ma.MaskedArray:
    """In percent. A class that is neither present nor predicted has none."""
    right = np.diagonal(matrices, axis1=-2, axis2=-1)
    return 100 * right / np.ma.masked_equal(matrices.sum(-1) + matrices.sum(-2) - right, 0)


def miou(matrices: np.ndarray) -> np.ndarray:
    return np.ma.filled(class_ious(matrices).mean(-1), np.nan)


def confusion_scores(matrices: np.ndarray, combine: str) -> dict[str, Any]:
    """For a record, from one matrix for each rule and then each member. Errors are of pixels."""
    found: dict[str, Any] = {"class_ious": dict(zip(RULES, class_ious(matrices).tolist(), strict=False))}
    errors = 100 - 100 * np.trace(matrices, axis1=1, axis2=2) / max(matrices[0].sum(), 1)
    for name, figures in (("error", errors), ("miou", miou(matrices))):
        values = figures.tolist() if matrices.any() else [None] * len(matrices)
        by_rule = dict(zip(RULES, values, strict=False))
        found |= {name: by_rule[combine], f"{name}s": by_rule, f"member_{name}s": values[len(RULES) :]}
    return found
