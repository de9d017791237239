"""What all plots share: their look, colours, labels and legend, and how they are saved."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import matplotlib
from matplotlib.figure import Figure

from tta_plugins.results import names, record
from tta_plugins.results.comparison import Comparison, Row

_LOOK = {
    "pdf.fonttype": 42,  # TrueType, as publishers refuse Type 3
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


Plot = tuple[str, str, Figure]  # the end of its file's name, its title, and itself
_MARKERS = "os^vDPX*"
_LEGEND_ROWS = 14


def new_figure(width: float, height: float, rows: int = 1, columns: int = 1) -> tuple[Figure, Any]:
    """The size is that of the axes with their labels. A legend adds to it."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False).ravel()


def style_of(number: int) -> dict[str, str]:
    return {"color": f"C{number % 10}", "marker": _MARKERS[number // 10 % len(_MARKERS)]}


def row_styles(rows: Sequence[Row]) -> list[dict[str, str]]:
    """A method has one colour in every report. Where one has several rows, each row gets its own instead."""
    colours = list(map(names.colour_of, rows))
    if len(set(colours)) < len(colours):
        return [style_of(number) for number in range(len(rows))]
    return [{"color": colour, "marker": "o"} for colour in colours]


def label_of(row: Row) -> str:
    return f" {textwrap.fill(names.proper_name(row), 48)}"  # matplotlib hides a label that starts with an underscore


def domain_label(domain: dict[str, Any], among: Sequence[dict[str, Any]]) -> str:
    severities = {other["severity"] for other in among} - {0}
    return names.domain_name(domain["name"]) + (f" {domain['severity'] or ''}" if len(severities) > 1 else "")


def add_legend(axes: Any) -> None:
    """Beside the data. The figure grows to make room for it."""
    figure, (handles, labels) = axes.figure, axes.get_legend_handles_labels()
    columns = math.ceil(len(labels) / _LEGEND_ROWS)
    legend = figure.legend(handles, labels, loc="outside right center", fontsize="small", ncols=max(columns, 1))
    width, height = legend.get_window_extent().size / figure.dpi
    figure.set_size_inches(figure.get_figwidth() + width, max(figure.get_figheight(), height + 0.9))


def save(plots: Iterable[Plot], comparison: Comparison, stem: Path) -> list[tuple[str, Path]]:
    """Each as PNG and PDF. Returns their titles and PNG files. `plots` must draw lazily, to get the common look."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    drawn, label = [], record.caveat(comparison.example).partition(":")[0]
    with matplotlib.rc_context(cast(Any, _LOOK)):
        for name, title, figure in plots:
            path, heading = stem.with_name(f"{stem.name}_{name}.png"), title + (f" ({label})" if label else "")
            figure.savefig(path.with_suffix(".pdf"), metadata={"Title": heading})  # a paper has a caption for that
            figure.suptitle(textwrap.fill(heading, int(11 * figure.get_figwidth())))  # `wrap` would parse a $
            figure.savefig(path, dpi=130)
            drawn.append((title, path))
    return drawn
