"""Plots of what a run's folder holds beside its record: each prediction, each logged value, and example frames."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from tta_plugins.errors import UserError
from tta_plugins.leaderboard.verify import MOST_PREDICTION_BYTES
from tta_plugins.records import predictions
from tta_plugins.records.record import EXAMPLES, PREDICTIONS, VALUES
from tta_plugins.report.comparison import Comparison, Run
from tta_plugins.report.figures import (
    COLUMN,
    Plot,
    add_legend,
    domain_label,
    fit_axis,
    label_of,
    new_figure,
    row_styles,
)

_POINTS, _LEAST_WINDOW = 120, 100  # of a line, and images to a point of the error


def stored_predictions(run: Run) -> predictions.Columns:
    try:
        content = run.predictions or Path(run.origin, PREDICTIONS).read_bytes()
        return predictions.from_bytes(content, MOST_PREDICTION_BYTES)
    except (OSError, UserError):  # the tables need only the record
        return {}


def _along_stream(comparison: Comparison, lines: dict[int, pd.Series], label: str, least: int) -> Any:
    """`lines` are by row, with values indexed by the number of images so far. They are averaged in windows."""
    figure, (axes,) = new_figure(COLUMN, 2.4)
    window = max(least, max(line.index.max() for line in lines.values()) // _POINTS)
    styles = row_styles(comparison.rows)
    for number, line in lines.items():
        means = line.reset_index().groupby((line.index - 1) // window).mean().to_numpy()
        axes.plot(*means.T, linewidth=0.9, label=label_of(comparison.rows[number]), **styles[number] | {"marker": ""})
    domains, design = comparison.example["domains"], comparison.example["stream"]["design"]
    ends = np.cumsum([domain["samples"] for domain in domains])
    if not re.search("mixed|offline", comparison.facts["setting"]):
        for end, domain, after in zip(ends, domains, domains[1:], strict=False):
            shade, width = ("0.3", 0.8) if domain["round"] != after["round"] else ("0.85", 0.5)
            axes.axvline(end, color=shade, linewidth=width, zorder=0)
        if len(domains) <= 20 and not design.get("shuffle_order"):
            middles, top = ends - np.diff(ends, prepend=0) / 2, axes.secondary_xaxis("top")
            titles = [domain_label(each, domains) for each in domains]
            top.set_xticks(middles, titles, rotation=45, ha="left", fontsize=5)
    axes.set(xlabel="images", ylabel=label, xlim=(0, None))
    add_legend(axes)
    return axes


def error_in_windows(comparison: Comparison) -> Iterator[Plot]:
    lines = {}
    for number, row in enumerate(comparison.rows):
        stored = [columns for columns in map(stored_predictions, row.runs) if row.combine in columns]
        wrong = [pd.Series(100.0 * (each[row.combine] != each["label"]))[each["label"] >= 0] for each in stored]
        if wrong and comparison.facts["setting"] != "offline":
            lines[number] = pd.concat(wrong).rename(lambda place: place + 1)
    if lines:
        axes = _along_stream(comparison, lines, "error (%)", _LEAST_WINDOW)
        fit_axis(axes, np.concatenate([line.get_ydata() for line in axes.lines[: len(lines)]]))
        yield "windows", "Error along the stream", axes.figure


def logged_values(comparison: Comparison) -> Iterator[Plot]:
    """Each averaged over members and seeds."""
    by_name: dict[str, dict[int, pd.Series]] = {}
    for number, row in enumerate(comparison.rows):
        paths = [path for run in row.runs if (path := Path(run.origin, VALUES)).is_file()]
        tables = [pd.read_csv(path, index_col="images", converters={"name": str}) for path in paths]
        for name, rows in pd.concat(tables).groupby("name") if tables else ():
            by_name.setdefault(str(name), {})[number] = rows["value"].astype(float)
    for name, lines in by_name.items():
        words = name.replace("_", " ")
        axes = _along_stream(comparison, lines, words, 1)
        yield "logged_" + re.sub(r"\W", "_", name), f"Logged: {words}", axes.figure


def examples(comparison: Comparison) -> Iterator[Plot]:
    """Of a segmenter: the last frame of its first few domains, for each row."""
    for number, row in enumerate(comparison.rows, 1):
        if paths := sorted(Path(row.runs[0].origin, EXAMPLES).glob("*.png"))[:4]:
            strips = [np.asarray(Image.open(path)) for path in paths]
            heights, width = np.array([len(strip) for strip in strips]), strips[0].shape[1]
            figure, (axes,) = new_figure(2 * COLUMN, 0.5 + 1.8 * COLUMN * heights.sum() / width)
            axes.imshow(np.vstack(strips))
            axes.set_xticks(width * np.arange(1, 8, 2) / 8, ["Image", "Mask", "Unadapted", row.title])
            axes.set_yticks(heights.cumsum() - heights / 2, [path.stem for path in paths], rotation=90, va="center")
            yield f"row{number}_frames", f"{row.title}: example frames", figure
