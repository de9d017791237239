"""Per-sample predictions, and the one place where errors are computed from them."""

import io
import math
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tta_plugins.catalogue import RULES
from tta_plugins.errors import UserError, first_line

Columns = dict[str, np.ndarray]

STORED = ("domain", "index", "label", "members", *RULES)
"""In stream order. `domain` is a position in the record's list; `members` is (samples, members); no label is -1."""


def join(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def select(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def errors(columns: Columns, combine: str) -> dict[str, Any]:
    """In percent; None for images without labels."""
    labels = columns["label"]

    def error(predicted: np.ndarray) -> float | None:
        return None if (labels < 0).any() else 100 * int((predicted != labels).sum()) / len(labels)

    return {
        "samples": len(labels),
        "error": error(columns[combine]),
        "errors": {rule: error(columns[rule]) for rule in RULES},
        "member_errors": [error(member) for member in columns["members"].T],
    }


def mean_error(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return math.fsum(known) / len(known) if known else None


def to_bytes(columns: Columns) -> bytes:
    smallest: dict[str, Any] = {
        name: columns[name].astype(np.min_scalar_type(-int(columns[name].max()) - 2)) for name in STORED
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
            columns = {name: arrays[name] for name in STORED}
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
        well_formed = (
            isinstance(values, np.ndarray) and values.dtype.kind in "iu" and values.ndim == 1 + (name == "members")
        )
        if not well_formed or len(values) != len(columns["domain"]):
            raise UserError(f"the predictions' column '{name}' has the wrong type or shape")
    return columns
