"""How often a method is right, against how sure it was."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tta_plugins.errors import UserError
from tta_plugins.protocols import predictions, scores
from tta_plugins.results import record
from tta_plugins.results.audit.run import MOST_PREDICTION_BYTES
from tta_plugins.results.comparison import Row, Run
from tta_plugins.results.plots.canvas import Plot, add_legend, label_of, new_figure, row_styles

_LEAST_IN_A_BIN = 10


def _bins(run: Run, combine: str) -> np.ndarray | None:
    try:
        content = run.predictions or Path(run.origin, record.PREDICTIONS).read_bytes()
        return scores.calibration_bins(predictions.from_bytes(content, MOST_PREDICTION_BYTES), combine)
    except (OSError, UserError):  # the tables need only the record
        return None


def reliability(rows: Sequence[Row]) -> Iterator[Plot]:
    """Over all domains and seeds. Nothing, if no row has its confidences stored."""
    figure, (axes,) = new_figure(3.6, 3.5)
    for row, style in zip(rows, row_styles(rows), strict=True):
        of_runs = [bins for run in row.runs if (bins := _bins(run, row.combine)) is not None]
        if len(of_runs) == len(row.scores("ece")) > 0:
            images, confidence, right = np.sum(of_runs, axis=0)
            shown = images >= min(_LEAST_IN_A_BIN, images.max())
            across, up = (100 * total[shown] / images[shown] for total in (confidence, right))
            axes.plot(across, up, label=label_of(row), markersize=3, linewidth=1.2, clip_on=False, **style)
    if axes.lines:
        axes.plot([0, 100], [0, 100], color="grey", linewidth=0.8, linestyle="--", zorder=0)
        axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="confidence (%)", ylabel="accuracy (%)")
        add_legend(axes)
        yield "reliability", "Reliability", figure
