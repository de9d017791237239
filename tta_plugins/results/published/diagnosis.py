"""What the errors of `source` and `norm`, which learn nothing, tell of the data, the weights and the preprocessing."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tta_plugins.catalogue import CORRUPTIONS
from tta_plugins.results.comparison import Row
from tta_plugins.results.published.settings import Figure, Setting

# On one corruption. `source` is deterministic, and `norm` varies with the order of the images.
TOLERANCES = {"source": 0.5, "norm": 1.0}
FEW = 4  # of the 15 corruptions


class Gap(NamedTuple):
    """Ours less the published error."""

    mean: float
    beyond_tolerance: dict[str, float]  # by corruption
    matches: bool


def gap(method: str, row: Row, figure: Figure) -> Gap:
    mean = float(row.mean_errors().mean()) - figure.mean
    beyond = {}
    if method in TOLERANCES and figure.errors:
        gaps = dict(zip(CORRUPTIONS, row.by_corruption(CORRUPTIONS).mean(0) - figure.errors, strict=True))
        beyond = {name: float(value) for name, value in gaps.items() if abs(value) > TOLERANCES[method]}
    return Gap(mean, beyond, abs(mean) <= figure.tolerance + 1e-9 and not beyond)


def _cause(source: Gap, norm: Gap, near_chance: bool) -> str:
    if near_chance:
        return "The model is at chance, so the labels or the order of its classes are wrong, or its weights untrained."
    if source.matches:
        return "Data and weights fit, and only batch statistics differ. Check the batch size and the order of images."
    if 0 < len(source.beyond_tolerance) <= FEW:
        return "The other corruptions match, so weights and preprocessing fit. The data files of these are at fault."
    if norm.matches:
        return "Batch statistics remove the gap, so suspect preprocessing: the input's mean and deviation."
    if len(source.beyond_tolerance) > FEW and len(set(np.sign(list(source.beyond_tolerance.values())))) == 1:
        return "Errors are all off in one direction: suspect the severity of the files, their resizing, or the weights."
    return "Both differ: suspect the weights, then the images and, in a model without BatchNorm, its normalisation."


def diagnose(rows: Mapping[str, Row], setting: Setting, classes: int) -> list[str]:
    """Nothing if they match. `rows` must have met the whole stream."""
    gaps = {method: gap(method, rows[method], setting.rows[method]) for method in setting.first}
    lines = []
    for method, found in gaps.items():
        if not found.matches:
            where = ", ".join(f"{name} {value:+.1f}" for name, value in found.beyond_tolerance.items())
            lines.append(f"{method} is {found.mean:+.2f} from the published mean{f' ({where})' if where else ''}.")
    near_chance = bool(100 - rows["source"].mean_errors().mean() < 150 / classes)
    if lines and "norm" not in gaps and not near_chance:
        return [*lines, "Suspect the data's files, the prompts and class names, or the weights."]
    return [*lines, _cause(gaps["source"], gaps.get("norm", gaps["source"]), near_chance)] if lines else []
