"""A comparison's plots."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from tta_plugins.results import names
from tta_plugins.results.comparison import Comparison, Row, labelled
from tta_plugins.results.plots.canvas import Plot, add_legend, domain_label, label_of, new_figure, row_styles
from tta_plugins.results.plots.offline import paper_figures
from tta_plugins.results.plots.reliability import reliability

_MOST_ROWS = 28  # the best ones; more would be unreadable


def _along_stream(comparison: Comparison, rows: Sequence[Row]) -> Figure:
    domains = labelled(comparison.example)
    figure, (axes,) = new_figure(min(6, 2.8 + 0.2 * len(domains)), 3.4)
    for row, style in zip(rows, row_styles(rows), strict=True):
        errors = np.array([[row.error(domain) for domain in labelled(record)] for record in row.records])
        axes.plot(errors.mean(0), label=label_of(row), markersize=3, linewidth=1.2, **style)
        if len(errors) > 1:
            low, high = (errors.mean(0) + sign * errors.std(0, ddof=1) for sign in (-1, 1))
            axes.fill_between(range(len(low)), low, high, color=style["color"], alpha=0.2, linewidth=0)
    if len(domains) <= 30 and not comparison.example["stream"]["design"].get("shuffle_order"):
        titles = [domain_label(domain, domains) for domain in domains]
        axes.set_xticks(range(len(domains)), titles, rotation=40, ha="right", rotation_mode="anchor")
    else:
        axes.set_xlabel("position of the domain in the stream")
    axes.set_ylabel("error (%)")
    add_legend(axes)
    return figure


def _against_cost(rows: Sequence[Row]) -> Figure:
    figure, (axes,) = new_figure(3.8, 3.2)
    for row, style in zip(rows, row_styles(rows), strict=True):
        errors = row.mean_errors()
        sd = errors.std(ddof=1) if len(errors) > 1 else None
        axes.errorbar(row.mean_of("seconds"), errors.mean(), sd, linestyle="", label=label_of(row), **style)
    axes.set(xlabel="adaptation time (s)", ylabel="mean error (%)")
    seconds = [row.mean_of("seconds") for row in rows]
    if max(seconds) > 5 * min(seconds):
        axes.set_xscale("log")
        for set_formatter in (axes.xaxis.set_major_formatter, axes.xaxis.set_minor_formatter):
            set_formatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in "125" else "")
    add_legend(axes)
    return figure


def _member_gains(comparison: Comparison, gains: Sequence[tuple[Row, np.ndarray]], since: str) -> Figure:
    figure, (axes,) = new_figure(5.5, max(2.4, 0.9 + 0.3 * len(gains)))
    members = comparison.facts["members"]
    for number, member in enumerate(members):
        positions = np.arange(len(gains)) + 0.8 * ((number + 0.5) / len(members) - 0.5)
        axes.barh(positions, [gain[number] for _, gain in gains], 0.8 / len(members), label=f" {member}")
    axes.set_yticks(range(len(gains)), [label_of(row) for row, _ in gains])
    axes.set_ylim(len(gains) - 0.5, -0.5)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel(textwrap.fill(f"gain over {since} (points)", 45))
    add_legend(axes)
    return figure


def comparison_plots(comparison: Comparison, baseline: Row | None) -> Iterator[Plot]:
    best = sorted(comparison.rows, key=lambda row: row.mean_errors().mean())[:_MOST_ROWS]
    rows = [row for row in comparison.rows if any(row is kept for kept in best)]
    yield "stream", "Error along the stream", _along_stream(comparison, rows)
    yield "cost", "Error against cost", _against_cost(rows)
    yield from reliability(rows)
    if comparison.facts["setting"] == "offline":
        gains = [(row, row.member_errors("source_member_errors") - row.member_errors()) for row in rows]
        yield "members", "Member gains", _member_gains(comparison, gains, "Source")
        for number, row in enumerate(rows, 1):
            yield from ((f"row{number}_{name}", title, figure) for name, title, figure in paper_figures(row))
    elif baseline and len(rows) > 1:
        gains = [(row, baseline.member_errors() - row.member_errors()) for row in rows if row is not baseline]
        yield "members", "Member gains", _member_gains(comparison, gains, names.proper_name(baseline))
