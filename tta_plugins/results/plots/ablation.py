"""Error against each numeric key of an ablation."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from matplotlib.figure import Figure

from tta_plugins.results import ablations
from tta_plugins.results.ablations import Ablation
from tta_plugins.results.plots.canvas import Plot, add_legend, new_figure, style_of


def _set_scale(axes: Any, values: list[float]) -> None:
    """Logarithmic over a wide range, with room for a 0."""
    positive = [value for value in values if value > 0]
    if len(positive) > 1 and max(positive) >= 16 * min(positive):
        if len(positive) < len(values):
            axes.set_xscale("symlog", linthresh=min(positive), linscale=0.5)
        else:
            axes.set_xscale("log")
    if len(values) <= 8:
        axes.set_xticks(values, [f"{value:g}" for value in values], rotation=30 if len(values) > 4 else 0)
        axes.minorticks_off()


def _against(ablation: Ablation, key: str) -> Figure:
    """One line for each method and each choice of the other keys."""
    lines, several_methods = defaultdict(list), len(set(labels := ablations.labels(ablation))) > 1
    for row, label in zip(ablation.rows, labels, strict=True):
        if key in (values := ablations.settings(row)):
            others = [other for other in ablation.keys if other != key and other in values]
            words = [f"{ablation.heading(other)} {ablations.as_text(values[other])}" for other in others]
            name = ", ".join([label, *words] if several_methods or not words else words)
            lines[name].append((values[key], row.mean_errors()))
    figure, (axes,) = new_figure(4.0, 3.2)
    for number, (name, points) in enumerate(lines.items()):
        across, errors = zip(*sorted(points, key=lambda point: point[0]), strict=True)
        spread = [each.std(ddof=1) if len(each) > 1 else 0 for each in errors]
        look = dict(markersize=4, linewidth=1.2, label=f" {textwrap.fill(name, 48)}", **style_of(number))
        axes.errorbar(across, [each.mean() for each in errors], spread if any(spread) else None, **look)
    _set_scale(axes, sorted({value for points in lines.values() for value, _ in points}))
    axes.set(xlabel=key, ylabel="mean error (%)")
    add_legend(axes)
    return figure


def ablation_plots(ablation: Ablation) -> Iterator[Plot]:
    for key in ablation.numeric_keys:
        yield re.sub(r"\W+", "_", key.lower()), f"Error against {key}", _against(ablation, key)
