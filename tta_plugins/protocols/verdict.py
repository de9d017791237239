"""Whether adapting helps, judged without labels. docs/health.md says how often that is right."""

from typing import NamedTuple

import numpy as np

from tta_plugins.protocols.signs import class_crowding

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
