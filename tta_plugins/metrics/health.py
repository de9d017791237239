"""Label-free metrics, and the verdict on whether adapting helps. See docs/explanation/health.md."""

import itertools
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from tta_plugins.errors import UserError


def concentration(totals: Any, own_matches: Any) -> Any:
    """The chance that two different images get the same class, from 0 for even classes to 1 for a single one.

    `totals` sums the predictions by class. `own_matches` sums their squares, which for hard ones is their number.
    """
    count, even = totals.sum(), 1 / len(totals)
    same = ((totals**2).sum() - own_matches) / (count * (count - 1)) if count > 1.5 else even
    return (same - even) / (1 - even)


LEAST_TO_JUDGE = 32


def class_concentration(predicted: np.ndarray, classes: int) -> float:
    return float(concentration(np.bincount(predicted, minlength=classes), len(predicted)))


def spread(predicted: np.ndarray, classes: int) -> float:
    """The effective number of predicted classes (the inverse Simpson index), in percent of all classes."""
    return 100 / max(1 + (classes - 1) * class_concentration(predicted, classes), 1)


def kappa(members: np.ndarray) -> float | None:
    """Cohen's, averaged over the pairs of members in (samples, members). Members on one class have none."""
    values = []
    for first, second in itertools.combinations(members.T, 2):
        counts = [np.bincount(each, minlength=members.max() + 1) for each in (first, second)]
        chance = float(counts[0] @ counts[1]) / len(first) ** 2
        values.append((np.mean(first == second) - chance) / (1 - chance) if chance < 1 else 0.0)
    return float(np.mean(values)) if values else None


def has_collapsed(predicted: np.ndarray, classes: int, threshold: float) -> bool:
    """`threshold` is a class concentration, which the task gives."""
    return len(predicted) >= LEAST_TO_JUDGE and class_concentration(predicted, classes) > threshold


LEAST_SAMPLES = 12
LEAST_CHANGED = 0.02  # of the predictions; with fewer, the error is much the same either way
LEAST_AGREED = 0.25  # with fewer, one side has collapsed, and the few margins in common say nothing of which
HURTS, HELPS = 0.055, -0.02  # of `harm`
SURE = 0.85  # a mean confidence, from 0 at chance to 1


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


def is_label_correlated(source: Answers) -> bool:
    if len(source.predicted) < LEAST_SAMPLES:
        return False
    likeness, standard_error = _likeness_of_neighbours(source.predicted)
    return bool(likeness > max(0.2, 3.5 * standard_error))


def harm(adapted: Answers, source: Answers, classes: int, minds_order: bool) -> float:
    """The sum of four indicators. `minds_order` says that the method takes each batch's statistics whole."""
    agreed = adapted.predicted == source.predicted
    less_sure = np.mean(adapted.margin[agreed] <= source.margin[agreed]) - 0.5 if agreed.mean() >= LEAST_AGREED else 0
    confidence_lost = (source.confidence.mean() - adapted.confidence.mean()) / (1 - 1 / classes)
    narrowed = max(0, class_concentration(adapted.predicted, classes) - class_concentration(source.predicted, classes))
    correlation = max(0, _likeness_of_neighbours(source.predicted)[0]) if minds_order else 0
    return float(0.5 * less_sure + 0.5 * confidence_lost + 4 * narrowed * (1 - agreed.mean()) + correlation)


def is_on_one_class(source: Answers, classes: int, are_even: bool) -> bool:
    """More than an uneven stream explains. A segmenter's background, or one class of two, may take much."""
    most = max(0.7, 1 - 0.03 * (classes - 1)) if are_even else 0.97
    return bool(np.bincount(source.predicted).max() > most * len(source.predicted))


def verdict(adapted: Answers, source: Answers, classes: int, minds_order: bool, are_even: bool = True) -> str:
    """`are_even` says that the task's classes are usually about even."""
    if len(source.predicted) < LEAST_SAMPLES or np.mean(adapted.predicted != source.predicted) <= LEAST_CHANGED:
        return "unsure"
    has_spread = class_concentration(adapted.predicted, classes) < class_concentration(source.predicted, classes)
    if has_spread and is_on_one_class(source, classes, are_even):
        # The confidence of a collapsed source means nothing. Had it been right, the spread answers would be unsure.
        return "helps" if (adapted.confidence.mean() - 1 / classes) / (1 - 1 / classes) > SURE else "unsure"
    found = harm(adapted, source, classes, minds_order)
    return "hurts" if found > HURTS else "helps" if found < HELPS else "unsure"


def require_class_order(where: str, predicted: np.ndarray, labels: np.ndarray, advice: str) -> None:
    """Refuse the labels if renumbering the classes would remove over half of the errors, and 15 points."""
    pairs = Counter(zip(labels[labels >= 0].tolist(), predicted[labels >= 0].tolist(), strict=True))
    count, right = pairs.total(), sum(n for (label, answer), n in pairs.items() if label == answer)
    order: dict[int, int] = {}
    taken = set()
    for (label, answer), _ in pairs.most_common():  # greedily, so that the time goes with the images
        if label not in order and answer not in taken:
            order[label] = answer
            taken.add(answer)
    moved = [(label, answer) for label, answer in order.items() if label != answer]
    matched = sum(pairs[pair] for pair in order.items())
    # Any one image of a class can be put right by some renumbering, so the first of each counts for nothing.
    if len(moved) > 1 and matched - len(moved) - right > max(0.15 * count, (count - right) / 2):
        raise UserError(
            f"{where}: The classes seem to be in another order than the models were trained with. Label {moved[0][0]} "
            f"is mostly predicted as {moved[0][1]}, and in the order that fits best the error would be "
            f"{100 * (1 - matched / count):.1f}%. {advice}"
        )
