"""Per-sample predictions, and the one place where errors are computed from them."""

import io
import math
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tta_plugins.catalogue import RULES, UNLABELLED
from tta_plugins.errors import UserError, first_line
from tta_plugins.protocols.scores import CONFIDENCE_STEPS

Columns = dict[str, np.ndarray]

STORED = ("domain", "index", "label", "members", *RULES)
"""In stream order. `domain` is a position in the record's list; `members` is (samples, members); no label is -1,
and an unknown class -2."""

OF_SOURCE = {f"source_{name}": name for name in ("members", *RULES)}
"""An offline run adds the predictions of the unadapted members."""


OPTIONAL = {"confidence": np.uint16, "energy": np.float32, "skipped": np.uint8}
"""Older runs lack the first. The second is for streams with unknown classes, and the third for timed ones."""


def stored(columns: Columns) -> Columns:
    """As `predictions.npz` holds them."""
    kept = {name: columns[name] for name in (*STORED, *OF_SOURCE, *OPTIONAL) if name in columns}
    if "confidence" in kept and kept["confidence"].dtype.kind == "f":
        kept["confidence"] = np.nan_to_num(np.ceil(kept["confidence"].astype(float).clip(1e-9, 1) * CONFIDENCE_STEPS))
    return {name: values.astype(OPTIONAL.get(name, np.int32)) for name, values in kept.items()}


def join(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in set(parts[0]).intersection(*parts)}


def select(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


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
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(item.file_size for item in archive.infolist()) > most_bytes:
                raise ValueError(f"it unpacks to more than {most_bytes:,} bytes")
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            columns = {name: arrays[name] for name in (*STORED, *(OF_SOURCE if "source_members" in arrays else ()))}
            columns |= {name: arrays[name] for name in OPTIONAL if name in arrays}
    except (
        ValueError,
        KeyError,
        OSError,
        EOFError,
        MemoryError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise UserError(f"the predictions cannot be read: {first_line(error)}") from error
    for name, values in columns.items():
        is_array = isinstance(values, np.ndarray) and values.ndim == 1 + name.endswith("members")
        well_formed = is_array and (values.dtype == OPTIONAL[name] if name in OPTIONAL else values.dtype.kind in "iu")
        if not well_formed or len(values) != len(columns["domain"]):
            raise UserError(f"the predictions' column '{name}' has the wrong type or shape")
    return columns
