"""Semantic segmentation: one class for each pixel, scored by the mean intersection over union (mIoU)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from tta_plugins.errors import UserError
from tta_plugins.metrics.derived import require_derived
from tta_plugins.metrics.scores import ByRule, Columns
from tta_plugins.names import IGNORED, RULES
from tta_plugins.tasks.task import EVERY_TASKS_COLUMNS, Column, Metric, Scorer, Scoring, Task

if TYPE_CHECKING:
    from torch import Tensor

    from tta_plugins.data.batches import Samples
    from tta_plugins.tasks.answers import Answers, Destination

BOOTSTRAP_DRAWS = 200


class _DomainFields(TypedDict):
    miou: float | None
    mious: ByRule
    member_mious: list[float | None]
    class_ious: dict[str, list[float | None]]


class Segmentation(Task):
    name = "segmentation"
    model_noun = "a segmenter"
    output_shape = "(batch, classes, height, width)"
    metric = Metric("miou", "mIoU", "mIoU", sign=-1, unit="% mIoU")
    # (domains, rules + members, classes, classes)
    columns = EVERY_TASKS_COLUMNS | {"confusion": Column(dimensions=4, is_per_domain=True)}
    domain_fields = _DomainFields

    hf_class = "AutoModelForSemanticSegmentation"
    configs, writes_folder = "cfgs/segmentation_folder", True
    watched_rows = 32

    def takes(self, outputs: Tensor) -> bool:
        return outputs.dim() == 4 and outputs.shape[2:].numel() > 1

    def require_method(self, method: Any, name: str) -> None:
        if not method.segments:
            raise UserError(f"{name} cannot segment. The guide to segmenters lists the methods that can.")

    def as_rows(self, outputs: Tensor, images: Tensor) -> Tensor:
        import torch

        # With the channels last, the enlarged maps are rows already.
        maps = self.at_image_size(outputs.contiguous(memory_format=torch.channels_last), images)
        return maps.movedim(1, 3).flatten(0, 2)

    def as_outputs(self, rows: Tensor, images: Tensor) -> Tensor:
        return rows.unflatten(-2, (len(images), *images.shape[2:])).movedim(-1, -3)

    def rows_per_image(self, images: Tensor) -> int:
        return images.shape[2:].numel()

    def at_image_size(self, outputs: Tensor, images: Tensor) -> Tensor:
        from torch.nn.functional import interpolate

        return interpolate(outputs, images.size()[2:], mode="bilinear")

    def mirrored_back(self, rows: Tensor, images: Tensor) -> Tensor:
        return rows.unflatten(-2, (-1, images.shape[3])).flip(-2).flatten(-3, -2)

    def has_setting(self, setting: str) -> bool:
        return setting != "offline" and "correlated" not in setting

    def require_stream(self, keys: Mapping[str, Any]) -> None:
        """Each of these needs one class for each image."""
        is_open = keys["OPEN_SET.CLASSES"] or keys["OPEN_SET.DATA_DIR"]
        is_balanced = keys["CORRUPTION.SUBSET"] == "balanced" or keys["TEST.IMBALANCE"] > 1
        if not self.has_setting(keys["SETTING"]) or is_open or is_balanced or keys["TEST.CLEAN_AFTER"]:
            raise UserError(
                "Segmentation has no offline, correlated, balanced, long-tailed or open-set stream, or CLEAN_AFTER."
            )

    def scorer(self, samples: Samples, scoring: Scoring) -> Scorer:
        from tta_plugins.tasks.pixel_scorer import PixelScorer

        return PixelScorer(samples, scoring)

    def summarise(self, columns: Columns, combine: str) -> dict[str, Any]:
        return {"samples": len(columns["label"]), "diagnostics": {}} | confusion_scores(columns["confusion"], combine)

    def compare(self, adapted: np.ndarray, unadapted: np.ndarray, labels: np.ndarray, classes: int) -> dict[str, Any]:
        """The interval is from a bootstrap over the frames."""
        if (labels[labels != IGNORED] >= classes).any():
            raise UserError(f"A label is not from 0 to {classes - 1}.")
        matrices = np.array(
            [
                [confusion_matrix(mask, ours, classes), confusion_matrix(mask, theirs, classes)]
                for mask, ours, theirs in zip(labels, adapted, unadapted, strict=True)
            ]
        )
        frames = len(labels)
        draws = np.random.default_rng(0).integers(frames, size=(BOOTSTRAP_DRAWS, frames))
        differences = [np.subtract(*miou(matrices[drawn].sum(0))) for drawn in draws]
        low, high = np.nanpercentile(differences, [2.5, 97.5]).tolist()
        with_adapting, without = miou(matrices.sum(0)).tolist()
        return {
            "samples": frames,
            "miou": with_adapting,
            "source_miou": without,
            "difference": with_adapting - without,
            "interval": (low, high),
            "verdict": "unsure" if frames < 3 or low <= 0 <= high else "helps" if low > 0 else "hurts",
        }

    def answers(self, destination: Destination, by_label: bool = False) -> Answers:
        from tta_plugins.tasks.answers import Masks

        return Masks(destination, by_label)

    def require_class_order(self, where: str, columns: Columns, combine: str, advice: str) -> None:
        """If renumbering the classes would give a sound score, and take away over half of what is missing."""
        from scipy.optimize import linear_sum_assignment

        matrix = columns["confusion"][:, RULES.index(combine)].sum(0)
        true, answered = linear_sum_assignment(matrix, maximize=True)
        moved = [(label, answer) for label, answer in zip(true, answered, strict=True) if label != answer]
        own, matched = miou(matrix), miou(matrix[:, answered])
        if np.count_nonzero(matrix.sum(1)) > 1 and matched > max(own + 15, (100 + own) / 2):
            label, answer = max(moved, key=lambda pair: matrix[pair])
            raise UserError(
                f"{where}: The masks seem to number the classes in another order than the models do. Their {label} is "
                f"mostly predicted as {answer}, and in the order that fits best the mIoU would be {matched:.1f}. Give "
                "the masks' value for each of the models' classes in MASKS.VALUES, or set MASKS.REDUCE_LABELS."
            )

    def collapse_threshold(self, classes: int) -> float:
        """A background may really take most pixels, so one class must take nearly all."""
        return 0.98

    def record_fields(self, domains: Sequence[Mapping[str, Any]], class_names: list[str]) -> dict[str, Any]:
        return super().record_fields(domains, class_names) | {"class_names": class_names}

    def by_class(self, domain: Mapping[str, Any], combine: str) -> tuple[str, list[float | None]]:
        return "IoU", domain["class_ious"][combine]

    def verify(self, record: Mapping[str, Any], columns: Columns) -> list[str]:
        matrices, classes = columns["confusion"].astype(np.int64), len(record["class_names"])
        shape = (len(record["domains"]), len(RULES) + len(record["members"]), classes, classes)
        if matrices.shape != shape or matrices.min() < 0 or np.ptp(matrices.sum(3), axis=1).any():
            raise UserError("the confusion matrices are not those of these domains and members, on the same pixels")
        for number, domain in enumerate(record["domains"]):
            derived = confusion_scores(matrices[number], record["combine"])
            derived["samples"] = (columns["domain"] == number).sum()
            require_derived(domain["name"], domain, derived, "matrices")
        return ["that the confusion matrices are of the data's masks"]


def confusion_matrix(mask: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Its rows are the true classes. Pixels whose true number is past the classes do not count."""
    mask, predicted = mask.ravel(), predicted.ravel()
    # Both are made of long runs, which are counted whole.
    starts = np.flatnonzero(np.r_[True, (mask[1:] != mask[:-1]) | (predicted[1:] != predicted[:-1])])
    cells = np.minimum(mask[starts].astype(np.int64), classes) * classes + predicted[starts]
    counts = np.bincount(cells, np.diff(starts, append=len(mask)), minlength=classes**2)
    return counts[: classes**2].reshape(classes, classes).astype(np.int64)


def class_ious(matrices: np.ndarray) -> np.ma.MaskedArray:
    """In percent. A class that is neither present nor predicted has none."""
    right = np.diagonal(matrices, axis1=-2, axis2=-1)
    return 100 * right / np.ma.masked_equal(matrices.sum(-1) + matrices.sum(-2) - right, 0)


def miou(matrices: np.ndarray) -> np.ndarray:
    return np.ma.filled(class_ious(matrices).mean(-1), np.nan)


def confusion_scores(matrices: np.ndarray, combine: str) -> dict[str, Any]:
    """For a record, from one matrix for each rule and then each member. Errors are of pixels."""
    found: dict[str, Any] = {"class_ious": dict(zip(RULES, class_ious(matrices).tolist(), strict=False))}
    errors = 100 - 100 * np.trace(matrices, axis1=1, axis2=2) / max(matrices[0].sum(), 1)
    for name, figures in (("error", errors), ("miou", miou(matrices))):
        values = figures.tolist() if matrices.any() else [None] * len(matrices)
        by_rule = dict(zip(RULES, values, strict=False))
        found |= {name: by_rule[combine], f"{name}s": by_rule, f"member_{name}s": values[len(RULES) :]}
    return found
