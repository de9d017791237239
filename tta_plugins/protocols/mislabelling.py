"""Noticing when the errors come from classes that are counted in another order."""

import warnings

import numpy as np
from scipy.optimize import linear_sum_assignment


def warn_of_permuted_labels(where: str, predicted: np.ndarray, labels: np.ndarray) -> None:
    """If renumbering the classes would remove over half of the errors, and 15 points."""
    known = labels >= 0
    classes, numbers = np.unique([labels[known], predicted[known]], return_inverse=True)
    confusion = np.zeros((len(classes), len(classes)), dtype=np.int32)
    np.add.at(confusion, tuple(numbers.reshape(2, -1)), 1)
    right = confusion.trace()
    # Any one image of a class can be put right by some renumbering, so the first of each counts for nothing.
    evidence = (confusion - 1 + np.eye(len(classes), dtype=np.int32)).clip(0)
    rows, columns = linear_sum_assignment(evidence, maximize=True)
    if evidence[rows, columns].sum() - right > max(0.15 * known.sum(), (known.sum() - right) / 2):
        label = np.argmax(evidence[rows, columns] * (rows != columns))
        error = 100 * (1 - confusion[rows, columns].sum() / known.sum())
        warnings.warn(
            f"{where}: With the classes in another order the error would be {error:.1f}%: label {classes[label]} is "
            f"mostly predicted as {classes[columns[label]]}. Check the order that the models were trained with "
            "(for a folder, CORRUPTION.CLASSES).",
            stacklevel=1,
        )
