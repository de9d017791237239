"""Outputs with a sigmoid each, of a classifier or a segmenter. Each output is a row of two classes: no, and yes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tta_plugins.errors import UserError
from tta_plugins.metrics.scores import Columns
from tta_plugins.names import IGNORED
from tta_plugins.tasks.task import Scorer, Scoring, Task

if TYPE_CHECKING:
    from torch import Tensor

    from tta_plugins.data.batches import Samples
    from tta_plugins.tasks.answers import Answers, Destination

PREFIX = "multi-label"
_WATCHED = 32
_NO_BENCHMARK = "A benchmark run scores one class for each image or pixel. Multi-label models go to `predict`."


@dataclass(frozen=True)
class MultiLabel(Task):
    """It serves the library and `predict`, and has no records."""

    base: Task  # which says what an output is of: an image, or a pixel
    labels: int  # the number of outputs

    def __post_init__(self) -> None:
        shared = {name: getattr(self.base, name) for name in ("resizes_images", "configs", "writes_folder")}
        vars(self).update(
            shared,
            questions=self.labels,
            name=f"{PREFIX} {self.base.name} {self.labels}",
            model_noun=f"{self.base.model_noun} that is multi-label, with a sigmoid for each output",
            watched_rows=min(_WATCHED, self.base.watched_rows * self.labels),
        )

    def takes(self, outputs: Tensor) -> bool:
        return self.base.takes(outputs)

    def require_method(self, method: Any, name: str) -> None:
        if not method.segments:
            raise UserError(f"{name} takes no multi-label model. The methods that can segment do, but for CoTTA.")

    def as_rows(self, outputs: Tensor, images: Tensor) -> Tensor:
        from torch.nn.functional import pad

        return pad(self.base.as_rows(outputs, images).reshape(-1, 1), (1, 0))

    def as_outputs(self, rows: Tensor, images: Tensor) -> Tensor:
        side_by_side = rows.unflatten(-2, (-1, self.labels)).transpose(-1, -2).flatten(-2)
        return self.base.as_outputs(side_by_side, images).unflatten(rows.dim() - 1, (-1, self.labels))

    def rows_per_image(self, images: Tensor) -> int:
        return self.base.rows_per_image(images) * self.labels

    def at_image_size(self, outputs: Tensor, images: Tensor) -> Tensor:
        return self.base.at_image_size(outputs, images)

    def mirrored_back(self, rows: Tensor, images: Tensor) -> Tensor:
        return self.base.mirrored_back(rows.unflatten(-2, (-1, self.labels)).flatten(-2), images).reshape(rows.shape)

    def has_setting(self, setting: str) -> bool:
        return False

    def collapse_threshold(self, classes: int) -> float:
        """Labels may be rare, so that nearly every answer is rightly a no."""
        return 0.999

    def compare(self, adapted: np.ndarray, unadapted: np.ndarray, labels: np.ndarray, classes: int) -> dict[str, Any]:
        """The errors are of single outputs. The interval is over the images, as one image's outputs go together."""
        from scipy import stats

        if not np.isin(labels, (0, 1, IGNORED)).all():
            raise UserError(f"The labels of a multi-label model are 0 and 1, or {IGNORED} where they do not count.")
        counted = (labels != IGNORED).reshape(len(labels), -1)
        ours, theirs = (
            100 * ((each != labels).reshape(counted.shape) & counted).sum(1) / counted.sum(1).mean()
            for each in (adapted, unadapted)
        )
        gaps, count = ours - theirs, len(labels)
        margin = stats.t.ppf(0.975, count - 1) * stats.sem(gaps) if count > 2 else 100.0
        low, high = float(gaps.mean() - margin), float(gaps.mean() + margin)
        return {
            "samples": count,
            "error": float(ours.mean()),
            "source_error": float(theirs.mean()),
            "difference": float(gaps.mean()),
            "interval": (low, high),
            "verdict": "hurts" if low > 0 else "helps" if high < 0 else "unsure",
        }

    def answers(self, destination: Destination, by_label: bool = False) -> Answers:
        return self.base.answers(destination, by_label=True)

    def scorer(self, samples: Samples, scoring: Scoring) -> Scorer:
        raise UserError(_NO_BENCHMARK)

    def summarise(self, columns: Columns, combine: str) -> dict[str, Any]:
        raise UserError(_NO_BENCHMARK)

    def verify(self, record: Mapping[str, Any], columns: Columns) -> list[str]:
        raise UserError(_NO_BENCHMARK)
