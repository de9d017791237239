"""The CLESP paper's figures, of an offline run."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from tta_plugins.names import SPLITS
from tta_plugins.report.comparison import Row
from tta_plugins.report.figures import Plot, add_legend, domain_label, new_figure, style_of


def _by_epoch(row: Row) -> Figure:
    domains = row.records[0]["domains"][:20]
    columns = min(5, len(domains))
    lines = math.ceil(len(domains) / columns)
    figure, panels = new_figure(max(5, 2.5 * columns), 2.2 * lines + 1.2, lines, columns)
    for axes, domain in zip(panels, domains, strict=False):
        for number, split in enumerate(SPLITS):
            errors = [epoch[split]["diagnostics"]["mean_member_error"] for epoch in domain["epochs"] if split in epoch]
            if errors:
                axes.plot(100 - np.array(errors), label=split, markersize=3, **style_of(number))
        axes.set_xlabel(f"epoch, on {domain_label(domain, domains)}")
        axes.xaxis.get_major_locator().set_params(integer=True)
    for axes in panels[len(domains) :]:
        axes.remove()
    figure.supylabel("mean member accuracy (%)")
    add_legend(panels[0])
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
            label = f" {domain_label(domain, record['domains'])}" if record is row.records[0] else None
            axes.scatter([x for x, _ in known], [y for _, y in known], s=14, label=label, **style_of(number))
            points += known
    if len(points) > 2 and np.ptp(points, axis=0).all():
        pearson, spearman = (test(*np.transpose(points)) for test in (stats.pearsonr, stats.spearmanr))
        text = f"Pearson r = {pearson[0]:.2f} (p = {pearson[1]:.1g}), Spearman ρ = {spearman[0]:.2f}"
        axes.annotate(text, (0.02, 1.02), xycoords="axes fraction")
    axes.set_xlabel(f"{across[1].replace('_', ' ').replace('clesp', 'CLESP')}, {across[0]} split")
    axes.set_ylabel(f"{up[1].replace('_', ' ')}, {up[0]} split")


def paper_figures(row: Row) -> Iterator[Plot]:
    yield "epochs", f"{row.name}: accuracy by epoch, seed {row.seeds[0]}", _by_epoch(row)
    figure, panels = new_figure(11.5, 4.2, columns=3)
    for axes, name in zip(panels, ("cross_entropy", "member_entropy", "diversity"), strict=True):
        _scatter(axes, row, ("tuning", "clesp_loss"), ("tuning", name))
    add_legend(panels[0])
    yield "loss", f"{row.name}: what the CLESP loss tracks", figure
    if "validation" in row.records[0]["domains"][0]["epochs"][0]:
        figure, (axes,) = new_figure(4.8, 4.2)
        _scatter(axes, row, ("validation", "cross_entropy"), ("evaluation", "cross_entropy"))
        add_legend(axes)
        yield "validation", f"{row.name}: validation against evaluation loss", figure
