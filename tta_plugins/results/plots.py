"""A comparison's plots, and for offline runs the papers' figures."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from tta_plugins.catalogue import SPLITS, domain_title
from tta_plugins.results.comparison import Comparison, Row, labelled
from tta_plugins.results.record import caveat

_MOST_ROWS = 20  # the best ones; more would be unreadable


def _figure(width: float, height: float, rows: int = 1, columns: int = 1) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False).ravel()


def _style(number: int) -> dict[str, str]:
    return {"color": f"C{number % 10}", "marker": "os"[number // 10 % 2]}


def _label(row: Row) -> str:
    return f" {row.name[:45]}"  # matplotlib hides a label that starts with an underscore


def _legend_of(axes: Any) -> None:
    axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", fontsize="small")


def _along_stream(comparison: Comparison, rows: Sequence[Row]) -> Figure:
    figure, (axes,) = _figure(9, 4.5)
    for number, row in enumerate(rows):
        errors = np.mean([[row.error(domain) for domain in labelled(record)] for record in row.records], axis=0)
        axes.plot(errors, label=_label(row), markersize=3, **_style(number))
    domains = labelled(comparison.example)
    if len(domains) <= 30 and not comparison.example["stream"]["design"].get("shuffle_order"):
        titles = [domain_title(domain["name"], domain["severity"]) for domain in domains]
        axes.set_xticks(range(len(domains)), titles, rotation=40, ha="right")
    else:
        axes.set_xlabel("position of the domain in the stream")
    axes.set_ylabel("error (%)")
    _legend_of(axes)
    return figure


def _against_cost(rows: Sequence[Row]) -> Figure:
    figure, (axes,) = _figure(6, 4.5)
    for number, row in enumerate(rows):
        axes.scatter(row.mean_of("seconds"), row.mean_errors().mean(), label=_label(row), **_style(number))
    axes.set(xscale="log", xlabel="adaptation time (s)", ylabel="mean error (%)")
    for set_formatter in (axes.xaxis.set_major_formatter, axes.xaxis.set_minor_formatter):
        set_formatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in "125" else "")
    _legend_of(axes)
    return figure


def _member_gains(comparison: Comparison, gains: Sequence[tuple[Row, np.ndarray]], since: str) -> Figure:
    figure, (axes,) = _figure(9, 4.5)
    members = comparison.facts["members"]
    for number, member in enumerate(members):
        positions = np.arange(len(gains)) + 0.8 * ((number + 0.5) / len(members) - 0.5)
        axes.bar(positions, [gain[number] for _, gain in gains], 0.8 / len(members), label=f" {member}")
    axes.set_xticks(range(len(gains)), [_label(row) for row, _ in gains], rotation=30, ha="right")
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set_ylabel(f"accuracy gained over {since[:25]} (points)")
    _legend_of(axes)
    return figure


def _by_epoch(row: Row) -> Figure:
    domains = row.records[0]["domains"][:20]
    columns = min(5, len(domains))
    lines = math.ceil(len(domains) / columns)
    figure, panels = _figure(max(6, 2.6 * columns), 2.2 * lines + 1.2, lines, columns)
    for axes, domain in zip(panels, domains, strict=False):
        for number, split in enumerate(SPLITS):
            errors = [epoch[split]["diagnostics"]["mean_member_error"] for epoch in domain["epochs"] if split in epoch]
            if errors:
                axes.plot(100 - np.array(errors), label=split, markersize=3, **_style(number))
        axes.set(title=domain_title(domain["name"], domain["severity"]), xlabel="epoch")
        axes.xaxis.get_major_locator().set_params(integer=True)
    for axes in panels[len(domains) :]:
        axes.remove()
    figure.supylabel("mean member accuracy (%)")
    _legend_of(panels[0])
    return figure


def _scatter(axes: Any, row: Row, across: tuple[str, str], up: tuple[str, str]) -> None:
    """One point per epoch and one colour per domain. Each axis is a split and a diagnostic."""
    points: list[tuple[float, float]] = []
    for record in row.records:
        for number, domain in enumerate(record["domains"]):
            epochs = [
                [e.get(split, {}).get("diagnostics", {}).get(name) for split, name in (across, up)]
                for e in domain["epochs"]
            ]
            known = [(x, y) for x, y in epochs if x is not None and y is not None]
            label = f" {domain_title(domain['name'], domain['severity'])}" if record is row.records[0] else None
            axes.scatter([x for x, _ in known], [y for _, y in known], s=14, label=label, **_style(number))
            points += known
    if len(points) > 2 and np.ptp(points, axis=0).all():
        pearson, spearman = (test(*np.transpose(points)) for test in (stats.pearsonr, stats.spearmanr))
        title = f"Pearson r = {pearson[0]:.2f} (p = {pearson[1]:.1g}), Spearman ρ = {spearman[0]:.2f}"
        axes.set_title(title, fontsize="medium")
    axes.set_xlabel(f"{across[1].replace('_', ' ').replace('clesp', 'CLESP')}, {across[0]} split")
    axes.set_ylabel(f"{up[1].replace('_', ' ')}, {up[0]} split")


def _paper_figures(row: Row) -> Iterator[tuple[str, str, Figure]]:
    yield "epochs", f"{row.name}: accuracy by epoch, seed {row.seeds[0]}", _by_epoch(row)
    figure, panels = _figure(13, 4.2, columns=3)
    for axes, name in zip(panels, ("cross_entropy", "member_entropy", "diversity"), strict=True):
        _scatter(axes, row, ("tuning", "clesp_loss"), ("tuning", name))
    _legend_of(panels[0])
    yield "loss", f"{row.name}: what the CLESP loss tracks", figure
    if "validation" in row.records[0]["domains"][0]["epochs"][0]:
        figure, (axes,) = _figure(6, 4.5)
        _scatter(axes, row, ("validation", "cross_entropy"), ("evaluation", "cross_entropy"))
        _legend_of(axes)
        yield "validation", f"{row.name}: validation against evaluation loss", figure


def _figures(comparison: Comparison, baseline: Row | None) -> Iterator[tuple[str, str, Figure]]:
    rows = comparison.rows[-_MOST_ROWS:]
    yield "stream", "Error along the stream", _along_stream(comparison, rows)
    yield "cost", "Error against cost", _against_cost(rows)
    if comparison.facts["setting"] == "offline":
        gains = [(row, row.member_errors("source_member_errors") - row.member_errors()) for row in rows]
        yield "members", "Member gains", _member_gains(comparison, gains, "source")
        for number, row in enumerate(rows, 1):
            yield from ((f"row{number}_{name}", title, figure) for name, title, figure in _paper_figures(row))
    elif baseline and len(rows) > 1:
        gains = [(row, baseline.member_errors() - row.member_errors()) for row in rows if row is not baseline]
        yield "members", "Member gains", _member_gains(comparison, gains, baseline.name)


def draw(comparison: Comparison, baseline: Row | None, stem: Path) -> list[tuple[str, Path]]:
    """Save each plot as PNG and PDF. Returns their titles and PNG files."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    drawn, label = [], caveat(comparison.example).partition(":")[0]
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        for name, title, figure in _figures(comparison, baseline):
            figure.suptitle(title + (f"\n({label})" if label else ""))
            path = stem.with_name(f"{stem.name}_{name}.png")
            figure.savefig(path, dpi=90)
            figure.savefig(path.with_suffix(".pdf"))
            drawn.append((title, path))
    return drawn
