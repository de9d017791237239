"""Signs of how a method is doing that need no labels. docs/health.md says how far to trust them."""

import itertools
from typing import Any

import numpy as np

from tta_plugins.utils.crowding import crowding

LEAST_TO_JUDGE = 32


def _match_by_chance(first: np.ndarray, second: np.ndarray) -> float:
    classes = max(first.max(), second.max()) + 1
    return float(np.bincount(first, minlength=classes) @ np.bincount(second, minlength=classes)) / len(first) ** 2


def class_crowding(predicted: np.ndarray, classes: int) -> float:
    return float(crowding(np.bincount(predicted, minlength=classes), len(predicted)))


def spread(predicted: np.ndarray, classes: int) -> float:
    """How many even classes would give two images the same one as often, in percent of all classes."""
    return 100 / max(1 + (classes - 1) * class_crowding(predicted, classes), 1)


def kappa(members: np.ndarray) -> float | None:
    """Cohen's, averaged over the pairs of members in (samples, members). Members on one class have none."""
    values = []
    for first, second in itertools.combinations(members.T, 2):
        chance = _match_by_chance(first, second)
        values.append((np.mean(first == second) - chance) / (1 - chance) if chance < 1 else 0.0)
    return float(np.mean(values)) if values else None


def has_collapsed(predicted: np.ndarray, classes: int) -> bool:
    """As when one class takes 93% of the predictions among two, 45% among ten, or a third among a thousand."""
    if len(predicted) < LEAST_TO_JUDGE:
        return False
    return class_crowding(predicted, classes) > max(0.1, 1.5 / classes)


def signs(
    predicted: np.ndarray, members: np.ndarray, confidence: np.ndarray, changed: np.ndarray, classes: int
) -> dict[str, Any]:
    """`changed` says, for a sample of the images, whether the unadapted members predict another class."""
    return {
        "samples": len(predicted),
        "changed": 100 * float(changed.mean()) if len(changed) else None,
        "source_samples": len(changed),
        "confidence": 100 * float(confidence.mean()) if len(predicted) else None,
        "spread": spread(predicted, classes) if len(predicted) else None,
        "kappa": kappa(members) if len(predicted) else None,
        "collapsed": has_collapsed(predicted, classes),
    }
