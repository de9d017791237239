"""Label-free metrics, and the verdict on whether adapting helps. docs/health.md says how far to trust them."""

import itertools
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment


def crowding(totals: Any, own_matches: Any) -> Any:
    """The chance that two different images get the same class, from 0 for even classes to 1 for a single one.

    `totals` sums the predictions by class. `own_matches` sums their squares, which for hard ones is their number.
    """
    count, even = totals.sum(), 1 / len(totals)
    same = ((totals**2).sum() - own_matches) / (count * (count - 1)) if count > 1.5 else even
    return (same - even) / (1 - even)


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


def label_free_metrics(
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


LEAST_SAMPLES = 12
LEAST_CHANGED = 0.02  # of the predictions; with fewer, the error is much the same either way
LEAST_AGREED = 0.25  # with fewer, one side has collapsed, and the few margins in common say nothing of which
HURTS, HELPS = 0.055, -0.02  # of `harm`


class Answers(NamedTuple):
    """Of the adapted or the unadapted members, for the sampled images in the order of the stream."""

    predicted: np.ndarray
    confidence: np.ndarray
    margin: np.ndarray  # of the highest logit over the next


def _likeness_of_neighbours(predicted: np.ndarray) -> tuple[float, float]:
    """How often a class follows itself beyond chance, as a part of what is possible; and the standard error."""
    chance = np.square(np.bincount(predicted) / len(predicted)).sum()
    possible = 1.05 - chance  # a little more, as near a single class the ratio is all noise
    repeats = np.mean(predicted[1:] == predicted[:-1])
    return (repeats - chance) / possible, np.sqrt(chance * (1 - chance) / len(predicted)) / possible


def comes_in_runs(source: Answers) -> bool:
    if len(source.predicted) < LEAST_SAMPLES:
        return False
    likeness, standard_error = _likeness_of_neighbours(source.predicted)
    return bool(likeness > max(0.2, 3.5 * standard_error))


def harm(adapted: Answers, source: Answers, classes: int, minds_order: bool) -> float:
    """The sum of four signs of harm. `minds_order` says that the method takes each batch's statistics whole."""
    agreed = adapted.predicted == source.predicted
    less_sure = np.mean(adapted.margin[agreed] <= source.margin[agreed]) - 0.5 if agreed.mean() >= LEAST_AGREED else 0
    confidence_lost = (source.confidence.mean() - adapted.confidence.mean()) / (1 - 1 / classes)
    narrowed = max(0, class_crowding(adapted.predicted, classes) - class_crowding(source.predicted, classes))
    in_runs = max(0, _likeness_of_neighbours(source.predicted)[0]) if minds_order else 0
    return float(0.5 * less_sure + 0.5 * confidence_lost + 4 * narrowed * (1 - agreed.mean()) + in_runs)


def verdict(adapted: Answers, source: Answers, classes: int, minds_order: bool) -> str:
    if len(source.predicted) < LEAST_SAMPLES or np.mean(adapted.predicted != source.predicted) <= LEAST_CHANGED:
        return "unsure"
    found = harm(adapted, source, classes, minds_order)
    return "hurts" if found > HURTS else "helps" if found < HELPS else "unsure"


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
