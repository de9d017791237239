"""Classification: one class for each image."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tta_plugins.data.images import FileImages
from tta_plugins.errors import UserError
from tta_plugins.metrics import health, scores
from tta_plugins.metrics.derived import require_derived
from tta_plugins.metrics.scores import OF_SOURCE, Columns
from tta_plugins.names import RULES, UNLABELLED
from tta_plugins.tasks.task import EVERY_TASKS_COLUMNS, Column, Metric, Scorer, Scoring, Task
from tta_plugins.utils.files import path_cell

if TYPE_CHECKING:
    from torch import Tensor

    from tta_plugins.data.batches import Samples
    from tta_plugins.data.dataset import Dataset
    from tta_plugins.tasks.answers import Answers, Destination

MOST_CLASSES = 1_000_000
_PREDICTED = {"members": Column(dimensions=2)} | dict.fromkeys(RULES, Column())


class Classification(Task):
    name = "classification"
    model_noun = "a classifier"
    output_shape = "(batch, classes)"
    metric = Metric("error", "error", "Error", sign=1)
    columns = {
        **EVERY_TASKS_COLUMNS,
        **_PREDICTED,
        **{stored: _PREDICTED[name]._replace(is_optional=True) for stored, name in OF_SOURCE.items()},
        "confidence": Column(dtype=np.uint16, is_optional=True),  # the first release's runs lack it
        "energy": Column(dtype=np.float32, is_optional=True),  # this and the next are for unknown classes
        "log_odds": Column(dtype=np.float32, is_optional=True),
    }

    hf_class = "AutoModelForImageClassification"
    has_zero_shot_models = True
    resizes_images = True
    has_even_classes = True

    def takes(self, outputs: Tensor) -> bool:
        return outputs.dim() == 2

    def require_method(self, method: Any, name: str) -> None:
        """Every method classifies."""

    def as_rows(self, outputs: Tensor, images: Tensor) -> Tensor:
        return outputs

    def as_outputs(self, rows: Tensor, images: Tensor) -> Tensor:
        return rows

    def rows_per_image(self, images: Tensor) -> int:
        return 1

    def scorer(self, samples: Samples, scoring: Scoring) -> Scorer:
        from tta_plugins.tasks.image_scorer import ImageScorer

        return ImageScorer(samples, scoring)

    def summarise(self, columns: Columns, combine: str) -> dict[str, Any]:
        found = scores.scores_of(self.stored(columns), combine)
        diagnostics = _diagnostics(columns, found) | scores.member_diagnostics(columns, combine)
        return scores.errors(columns, combine) | {"diagnostics": diagnostics, "scores": found}

    def compare(self, adapted: np.ndarray, unadapted: np.ndarray, labels: np.ndarray, classes: int) -> dict[str, Any]:
        if labels.max() >= classes:
            raise UserError(f"A label is not from 0 to {classes - 1}.")
        health.require_class_order("compare", adapted, labels, "Number the labels as the models do.")
        return paired_errors(adapted != labels, unadapted != labels)

    def answers(self, destination: Destination, by_label: bool = False) -> Answers:
        from tta_plugins.tasks.answers import Classes

        return Classes(destination, by_label)

    def require_class_order(self, where: str, columns: Columns, combine: str, advice: str) -> None:
        health.require_class_order(where, columns[combine], columns["label"], advice)

    def stored(self, columns: Columns) -> Columns:
        if "confidence" in columns and columns["confidence"].dtype.kind == "f":
            columns = columns | {"confidence": scores.in_steps(columns["confidence"])}
        return super().stored(columns)

    def answer_lines(
        self, dataset: Dataset, domains: Sequence[Mapping[str, Any]], columns: Columns, combine: str
    ) -> list[list[Any]]:
        def class_name(number: int) -> str:
            return dataset.class_names[number] if 0 <= number < dataset.classes else ""

        lines: list[list[Any]] = [["domain", "image", "prediction", "class", "label", "confidence"]]
        answers = zip(*(columns[name] for name in ("domain", "index", combine, "label", "confidence")), strict=True)
        for number, index, predicted, label, confidence in answers:
            domain = domains[number]["name"]
            images = dataset.domain(domain, 0)
            assert isinstance(images, FileImages)
            shown = "" if np.isnan(confidence) else f"{confidence:.4f}"
            name = path_cell(images.names[index])
            lines.append([domain, name, predicted, class_name(predicted), class_name(label), shown])
        return lines

    def verify(self, record: Mapping[str, Any], columns: Columns) -> list[str]:
        if {values.shape[1] for values in columns.values() if values.ndim > 1} != {len(record["members"])}:
            raise UserError("the predictions and the record have different numbers of members")
        for name in _PREDICTED:
            if not 0 <= columns[name].min(initial=0) <= columns[name].max(initial=0) < MOST_CLASSES:
                raise UserError(f"a prediction is not a class from 0 to {MOST_CLASSES - 1:,}")
        for domain, own in zip(record["domains"], scores.by_domain(columns, len(record["domains"])), strict=True):
            _verify_domain(domain, own, record["combine"])
        _verify_ensemble(columns)
        if unadapted := scores.of_source(columns):
            _verify_ensemble(unadapted)
        return []


def _diagnostics(columns: Columns, found_scores: dict[str, float]) -> dict[str, Any]:
    """Those of the papers that need the logits. Shares are in percent, and losses in nats."""
    decided, members = columns["decided"], columns["members"]
    teachers = np.bincount(columns["teacher"][decided], minlength=members.shape[1])
    found: dict[str, Any] = {
        "clesp_loss": float(columns["clesp_loss"][decided].mean()) if decided.any() else None,
        "member_entropy": float(columns["entropy"].mean()),
        "teacher_share": (100 * teachers / max(teachers.sum(), 1)).tolist(),
    }
    known = columns["label"] >= 0
    if known.any() and (columns["label"] != UNLABELLED).all():
        found["cross_entropy"] = float(columns["loss"][known].mean())
        found["member_cross_entropy"] = float(columns["member_loss"][known].mean())
        found["calibration_error"] = found_scores["ece"]
    return found


def paired_errors(wrong: np.ndarray, source_wrong: np.ndarray) -> dict[str, Any]:
    """The 95% interval is Agresti and Min's (2005), which holds for few images and few disagreements."""
    spoiled = int((wrong & ~source_wrong).sum()) + 0.5
    mended = int((source_wrong & ~wrong).sum()) + 0.5
    count = len(wrong) + 2
    centre = (spoiled - mended) / count
    margin = 1.96 * math.sqrt(spoiled + mended - count * centre**2) / count
    low, high = 100 * max(centre - margin, -1), 100 * min(centre + margin, 1)
    error = 100 * int(wrong.sum()) / len(wrong)
    source_error = 100 * int(source_wrong.sum()) / len(wrong)
    return {
        "samples": len(wrong),
        "error": error,
        "source_error": source_error,
        "difference": error - source_error,
        "interval": (low, high),
        "verdict": "hurts" if low > 0 else "helps" if high < 0 else "unsure",
    }


def _verify_domain(stated: Mapping[str, Any], columns: Columns, combine: str) -> None:
    where = f"{stated['name']}, severity {stated['severity']}"
    if not len(columns["index"]) or len(np.unique(columns["index"])) != len(columns["index"]):
        raise UserError(f"{where}: the predictions hold no image, or one image twice")
    derived = scores.errors(columns, combine) | {"diagnostics": scores.member_diagnostics(columns, combine)}
    if "scores" in stated and "confidence" in columns:  # a score that a later release added is passed over
        found = scores.scores_of(columns, combine)
        derived["scores"] = {name: found.get(name) for name in stated["scores"] if name in scores.SCORES}
    if "health" in stated:
        derived["health"] = {"kappa": health.kappa(columns["members"].astype(np.int64))}
    require_derived(where, stated, derived, "predictions")


def _verify_ensemble(columns: Columns) -> None:
    members = columns["members"]
    most_votes = np.max([(members == member[:, None]).sum(1) for member in members.T], axis=0)
    if ((members == columns["vote"][:, None]).sum(1) != most_votes).any():
        raise UserError("the votes do not follow from the members' predictions")
    for rule in RULES:
        if ((most_votes == members.shape[1]) & (columns[rule] != members[:, 0])).any():
            raise UserError(f"the prediction by {rule} contradicts members that are unanimous")
