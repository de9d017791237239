"""The look of every plot, and saving it. Importing this loads matplotlib, which is slow."""

import textwrap
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from tta_plugins.records.record import caveat
from tta_plugins.report.comparison import Comparison, Row
from tta_plugins.report.tables import domain_name

_LOOK = {
    "pdf.fonttype": 42,  # TrueType, as publishers refuse Type 3
    "font.size": 8,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


Plot = tuple[str, str, Any]  # the end of its file's name, its title, and the axes that have its legend's labels
# A method has one colour in every report. Any other than these gets one from its name.
_COLOURS = {
    "source": "#555555", "norm": "#0072b2", "tent": "#e69f00", "clesp_plus": "#d62728", "clesp": "#9467bd",
    "eata": "#009e73", "cotta": "#8c564b", "roid": "#56b4e9", "sar": "#bcbd22", "deyo": "#e377c2", "rotta": "#17becf",
    "norm_alpha": "#393b79", "clesp_bn": "#ce6dbd", "coca": "#637939", "cmf": "#ff7f0e", "lame": "#7b4173",
    "rdumb": "#8c6d31", "asr": "#5254a3", "petta": "#e7969c", "reservoir": "#31a354",
}  # fmt: skip
_MARKERS = "os^vDPX*"
_LINES = ("-", "--", ":", "-.")
COLUMN = 3.3  # inches: the width of a paper's column


def new_axes(width: float, height: float, rows: int = 1, columns: int = 1) -> Any:
    """The size is that of the axes with their labels. A legend adds to it."""
    return Figure(figsize=(width, height), layout="constrained").subplots(rows, columns)


def style_of(number: int) -> dict[str, str]:
    return {"color": f"C{number % 10}", "marker": _MARKERS[number // 10 % len(_MARKERS)]}


def row_styles(rows: Sequence[Row]) -> list[dict[str, str]]:
    """The rows of one method share its colour, and differ by marker and line."""
    styles, seen = [], Counter[str]()
    for name in (row.first["name"] for row in rows):
        colour = _COLOURS.get(name, f"#{zlib.crc32(name.encode(errors='replace')) & 0xBFBFBF:06x}")
        styles.append({"color": colour, "marker": _MARKERS[seen[name] % 8], "linestyle": _LINES[seen[name] % 4]})
        seen[name] += 1
    return styles


def label_of(row: Row) -> str:
    return f" {textwrap.fill(row.title, 40)}"  # matplotlib hides a label that starts with an underscore


def domain_label(domain: dict[str, Any], among: Sequence[dict[str, Any]]) -> str:
    severities = {other["severity"] for other in among} - {0}
    return domain_name(domain["name"]) + (f" {domain['severity'] or ''}" if len(severities) > 1 else "")


def _add_legend(figure: Figure, handles: list[Any], labels: list[str]) -> None:
    """Below the data. The figure grows downwards to make room for it."""
    longest = max(len(line) for label in labels for line in label.splitlines())
    look: dict[str, Any] = dict(fontsize=6, frameon=False, handletextpad=0.1, columnspacing=1)
    columns = max(1, int(figure.get_figwidth() / (0.35 + 0.048 * longest)))
    legend = figure.legend(handles, labels, loc="outside lower center", ncols=columns, **look)
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)


def fit_axis(axes: Any, values: Any, axis: str = "y") -> None:
    """Logarithmic over a wide range, so that one far value, such as the source's, does not squash the others."""
    low, high = np.nanmin(values), np.nanmax(values)
    if high > (3 * low or 3 * np.nanmedian(values)):
        scale = {"value": "log"} if low else {"value": "symlog", "linthresh": 1, "linscale": 0.2}  # with room for a 0
        getattr(axes, f"set_{axis}scale")(**scale)
        labelled = "1235" if high < 30 * low else "13"
        ticks = getattr(axes, f"{axis}axis")
        for set_formatter in (ticks.set_major_formatter, ticks.set_minor_formatter):
            set_formatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in labelled else "")


def _say_which_axes_are_logarithmic(figure: Figure) -> None:
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if axis.get_scale() in ("log", "symlog"):
            axis.set_label_text(f"{axis.get_label_text()}, log scale")


def dodge(axes: Any, number: int, count: int) -> Any:
    """A transform that moves a line a few points aside, so that its error bars do not cover the others'."""
    points = (number - (count - 1) / 2) * min(2.0, 10 / count)
    return offset_copy(axes.transData, axes.figure, x=points, units="points")


def save(plots: Iterable[Plot], comparison: Comparison, stem: Path) -> list[tuple[str, Path]]:
    """Each as PNG and PDF. Returns their titles and PNG files. `plots` must draw lazily, to get the common look."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    drawn, label = [], caveat(comparison.example).partition(":")[0]
    with matplotlib.rc_context(cast(Any, _LOOK)):
        for name, title, axes in plots:
            figure, (handles, labels) = axes.figure, axes.get_legend_handles_labels()
            _say_which_axes_are_logarithmic(figure)
            if labels:
                _add_legend(figure, handles, labels)
            path, heading = stem.with_name(f"{stem.name}_{name}.png"), title + (f" ({label})" if label else "")
            figure.savefig(path.with_suffix(".pdf"), metadata={"Title": heading})  # a paper has a caption for that
            figure.suptitle(textwrap.fill(heading, int(12 * figure.get_figwidth())))  # `wrap` would parse a $
            figure.savefig(path, dpi=180)
            drawn.append((title, path))
    return drawn
