"""A report's plots. Importing this loads matplotlib, which is slow."""

import math
import re
import textwrap
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from tta_plugins.errors import UserError
from tta_plugins.leaderboard.verify import MOST_PREDICTION_BYTES
from tta_plugins.names import SPLITS
from tta_plugins.records import predictions
from tta_plugins.records.record import PREDICTIONS, caveat
from tta_plugins.report import ablations
from tta_plugins.report.ablations import Ablation
from tta_plugins.report.comparison import Comparison, Row, Run, labelled
from tta_plugins.report.tables import domain_name

_LOOK = {
    "pdf.fonttype": 42,  # TrueType, as publishers refuse Type 3
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


Plot = tuple[str, str, Figure]  # the end of its file's name, its title, and itself
# A method has one colour in every report. Any other than these gets one from its name.
_COLOURS = {
    "source": "#555555", "norm": "#0072b2", "tent": "#e69f00", "clesp_plus": "#d62728", "clesp": "#9467bd",
    "eata": "#009e73", "cotta": "#8c564b", "roid": "#56b4e9", "sar": "#bcbd22", "deyo": "#e377c2", "rotta": "#17becf",
    "norm_alpha": "#393b79", "clesp_bn": "#ce6dbd", "coca": "#637939", "cmf": "#ff7f0e", "lame": "#7b4173",
}  # fmt: skip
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
    colours = [
        _COLOURS.get(name := row.first["name"], f"#{zlib.crc32(name.encode(errors='replace')) & 0xBFBFBF:06x}")
        for row in rows
    ]
    if len(set(colours)) < len(colours):
        return [style_of(number) for number in range(len(rows))]
    return [{"color": colour, "marker": "o"} for colour in colours]


def label_of(row: Row) -> str:
    return f" {textwrap.fill(row.title, 48)}"  # matplotlib hides a label that starts with an underscore


def domain_label(domain: dict[str, Any], among: Sequence[dict[str, Any]]) -> str:
    severities = {other["severity"] for other in among} - {0}
    return domain_name(domain["name"]) + (f" {domain['severity'] or ''}" if len(severities) > 1 else "")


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
    drawn, label = [], caveat(comparison.example).partition(":")[0]
    with matplotlib.rc_context(cast(Any, _LOOK)):
        for name, title, figure in plots:
            path, heading = stem.with_name(f"{stem.name}_{name}.png"), title + (f" ({label})" if label else "")
            figure.savefig(path.with_suffix(".pdf"), metadata={"Title": heading})  # a paper has a caption for that
            figure.suptitle(textwrap.fill(heading, int(11 * figure.get_figwidth())))  # `wrap` would parse a $
            figure.savefig(path, dpi=130)
            drawn.append((title, path))
    return drawn


_LEAST_IN_A_BIN = 10


def _bins(run: Run, combine: str) -> np.ndarray | None:
    try:
        content = run.predictions or Path(run.origin, PREDICTIONS).read_bytes()
        return predictions.calibration_bins(predictions.from_bytes(content, MOST_PREDICTION_BYTES), combine)
    except (OSError, UserError):  # the tables need only the record
        return None


def reliability(comparison: Comparison) -> Iterator[Plot]:
    """Over all domains and seeds. Nothing, if no row has its confidences stored."""
    figure, (axes,) = new_figure(3.6, 3.5)
    for row, style, ece in zip(comparison.rows, row_styles(comparison.rows), comparison.by_row("ece"), strict=True):
        of_runs = [bins for run in row.runs if (bins := _bins(run, row.combine)) is not None]
        if len(of_runs) == len(row.runs) and not np.isnan(ece):
            images, confidence, right = np.sum(of_runs, axis=0)
            shown = images >= min(_LEAST_IN_A_BIN, images.max())
            across, up = (100 * total[shown] / images[shown] for total in (confidence, right))
            axes.plot(across, up, label=label_of(row), markersize=3, linewidth=1.2, clip_on=False, **style)
    if axes.lines:
        axes.plot([0, 100], [0, 100], color="grey", linewidth=0.8, linestyle="--", zorder=0)
        axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="confidence (%)", ylabel="accuracy (%)")
        add_legend(axes)
        yield "reliability", "Reliability", figure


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
            lines[name].append((values[key], row.means))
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


_MOST_ROWS = 28  # the best ones; more would be unreadable


def _along_stream(comparison: Comparison) -> Figure:
    domains, rows, values = labelled(comparison.example), comparison.rows, comparison.by_run(across="position")
    figure, (axes,) = new_figure(min(6, 2.8 + 0.2 * len(domains)), 3.4)
    for number, (row, style) in enumerate(zip(rows, row_styles(rows), strict=True)):
        errors = values.loc[number].to_numpy()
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


def _against_cost(comparison: Comparison) -> Figure:
    figure, (axes,) = new_figure(3.8, 3.2)
    rows, seconds = comparison.rows, comparison.by_row("seconds")
    for row, style, cost in zip(rows, row_styles(rows), seconds, strict=True):
        errors = row.means
        sd = errors.std(ddof=1) if len(errors) > 1 else None
        axes.errorbar(cost, errors.mean(), sd, linestyle="", label=label_of(row), **style)
    axes.set(xlabel="adaptation time (s)", ylabel="mean error (%)")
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


def comparison_plots(whole: Comparison, baseline: int | None) -> Iterator[Plot]:
    if not whole.has_labels:
        return
    best = (whole.metric.sign * whole.by_row()).nsmallest(_MOST_ROWS).index.sort_values()
    comparison, members = replace(whole, rows=[whole.rows[n] for n in best]), range(len(whole.facts["members"]))
    yield "stream", "Error along the stream", _along_stream(comparison)
    yield "cost", "Error against cost", _against_cost(comparison)
    yield from reliability(comparison)
    if whole.facts["setting"] == "offline":
        gains = np.transpose([whole.by_row(f"member {number} gain") for number in members])
        yield "members", "Member gains", _member_gains(whole, [(whole.rows[n], gains[n]) for n in best], "Source")
        for number, row in enumerate(comparison.rows, 1):
            yield from ((f"row{number}_{name}", title, figure) for name, title, figure in paper_figures(row))
    elif baseline is not None and len(best) > 1:
        values = whole.metric.sign * np.transpose([whole.by_row(f"member {number}") for number in members])
        others = [(whole.rows[n], values[baseline] - values[n]) for n in best if n != baseline]
        yield "members", "Member gains", _member_gains(whole, others, whole.rows[baseline].title)
