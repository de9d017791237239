"""A run's `predictions.npz`. Its task says which columns it has."""

import io
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from tta_plugins.errors import UserError, explaining
from tta_plugins.metrics.scores import Columns
from tta_plugins.tasks.task import Column, Task

MOST_BYTES = 256 * 2**20  # unpacked


def join(parts: Sequence[Columns]) -> Columns:
    """The columns that all the parts have."""
    shared = set(parts[0]).intersection(*parts)
    return {name: np.concatenate([part[name] for part in parts]) for name in shared}


def _in_smallest_type(values: np.ndarray) -> np.ndarray:
    """A signed one, as labels can be -1 and -2."""
    return values.astype(np.min_scalar_type(-max(int(values.max()), 0) - 2))


def compact(columns: Columns, task: Task) -> Columns:
    """The stored columns. One at a time, since in 64 bits those of a long stream would fill the memory."""
    stored = (pair for name, values in columns.items() for pair in task.stored({name: values}).items())
    return {name: values if task.columns[name].dtype else _in_smallest_type(values) for name, values in stored}


def to_bytes(columns: Columns, task: Task) -> bytes:
    arrays: dict[str, Any] = compact({name: columns[name] for name in task.columns if name in columns}, task)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()


def _is_well_formed(values: object, column: Column) -> bool:
    if not isinstance(values, np.ndarray) or values.ndim != column.dimensions:
        return False
    return values.dtype == column.dtype if column.dtype else values.dtype.kind in "iu"


def from_bytes(content: bytes, task: Task, most_bytes: int = MOST_BYTES) -> Columns:
    """Safe on a stranger's file: nothing is unpickled, and nothing larger than `most_bytes` is unpacked."""
    # The errors of zipfile, zlib and NumPy share no other base class.
    with explaining("the predictions cannot be read", Exception):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(item.file_size for item in archive.infolist()) > most_bytes:
                raise ValueError(f"it unpacks to more than {most_bytes:,} bytes")
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            wanted = [name for name, column in task.columns.items() if name in arrays or not column.is_optional]
            columns = {name: arrays[name] for name in wanted}
    for name, values in columns.items():
        column = task.columns[name]
        if not _is_well_formed(values, column) or not (column.is_per_domain or len(values) == len(columns["domain"])):
            raise UserError(f"the predictions' column '{name}' has the wrong type or shape")
    return columns
