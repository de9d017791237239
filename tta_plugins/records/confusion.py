"""A segmenter's scores, from one confusion matrix per domain. Its rows are the true classes."""

from typing import Any

import numpy as np

from tta_plugins.names import IGNORED, RULES


def confusion_matrix(mask: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    cells = (mask.astype(np.int64) * classes + predicted)[mask != IGNORED]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def class_ious(matrices: np.ndarray) -> np.ma.MaskedArray:
    """In percent. A class that is neither present nor predicted has none."""
    right = np.diagonal(matrices, axis1=-2, axis2=-1)
    return 100 * right / np.ma.masked_equal(matrices.sum(-1) + matrices.sum(-2) - right, 0)


def miou(matrices: np.ndarray) -> np.ndarray:
    return np.ma.filled(class_ious(matrices).mean(-1), np.nan)


def scores(matrices: np.ndarray, combine: str) -> dict[str, Any]:
    """For a record, from one matrix for each rule and then each member. Errors are of pixels."""
    found: dict[str, Any] = {"class_ious": dict(zip(RULES, class_ious(matrices).tolist(), strict=False))}
    errors = 100 - 100 * np.trace(matrices, axis1=1, axis2=2) / max(matrices[0].sum(), 1)
    for name, figures in (("error", errors), ("miou", miou(matrices))):
        values = figures.tolist() if matrices.any() else [None] * len(matrices)
        by_rule = dict(zip(RULES, values, strict=False))
        found |= {name: by_rule[combine], f"{name}s": by_rule, f"member_{name}s": values[len(RULES) :]}
    return found
