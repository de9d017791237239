"""A report's plots: of its comparisons and ablations, and of what a run's folder holds beside its record."""

import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import stats

from tta_plugins.errors import UserError
from tta_plugins.metrics.scores import Columns, calibration_bins
from tta_plugins.names import EXAMPLES, SPLITS
from tta_plugins.records import predictions
from tta_plugins.records.record import PREDICTIONS, VALUES
from tta_plugins.report import ablations, figures
from tta_plugins.report.ablations import Ablation
from tta_plugins.report.comparison import Comparison, Row, Run, labelled
from tta_plugins.report.figures import COLUMN, Plot, domain_label, fit_axis, label_of, new_axes, row_styles
from tta_plugins.report.tables import domain_name
from tta_plugins.tasks.registry import task_of_record

_POINTS, _LEAST_WINDOW = 120, 100  # of a line, and images to a point of the error
_MOST_LINES = 60  # between domains


def stored_predictions(run: Run) -> Columns:
    try:
        content = run.predictions or Path(run.origin, PREDICTIONS).read_bytes()
        return predictions.from_bytes(content, task_of_record(run.record))
    except (OSError, UserError):  # the tables need only the record
        return {}


def _along_stream(comparison: Comparison, lines: dict[int, pd.Series], label: str, least: int) -> Any:
    """`lines` are by row, with values indexed by the number of images so far. They are averaged in windows."""
    axes = new_axes(COLUMN, 2.4)
    window = max(least, max(line.index.max() for line in lines.values()) // _POINTS)
    styles = row_styles(comparison.rows)
    for number, line in lines.items():
        means = line.reset_index().groupby((line.index - 1) // window).mean().to_numpy()
        axes.plot(*means.T, linewidth=0.9, label=label_of(comparison.rows[number]), **styles[number] | {"marker": ""})
    domains, design = comparison.example["domains"], comparison.example["stream"]["design"]
    ends = np.cumsum([domain["samples"] for domain in domains])
    if not re.search("mixed|offline", comparison.facts["setting"]):
        are_in_turn = comparison.facts["setting"] != "recurring" and "drift" not in design
        for end, domain, after in zip(ends, domains, domains[1:], strict=False):
            if domain["round"] != after["round"]:
                axes.axvline(end, color="0.3" if len(domains) <= _MOST_LINES else "0.85", linewidth=0.8, zorder=0)
            elif are_in_turn and len(domains) <= _MOST_LINES:
                axes.axvline(end, color="0.85", linewidth=0.5, zorder=0)
        if are_in_turn and len(domains) <= 20 and not design.get("shuffle_order"):
            middles, top = ends - np.diff(ends, prepend=0) / 2, axes.secondary_xaxis("top")
            titles = [domain_label(each, domains) for each in domains]
            top.set_xticks(middles, titles, rotation=45, ha="left", fontsize=5)
    axes.set(xlabel="images", ylabel=label, xlim=(0, None))
    return axes


def _error_by_hundreds(columns: Columns, combine: str) -> pd.Series:
    """Indexed by the middle of each hundred. A long stream's images are too many to hold for every run."""
    known, starts = columns["label"] >= 0, np.arange(0, len(columns["label"]), _LEAST_WINDOW)
    wrong, counts = (
        np.add.reduceat(each, starts, dtype=int) for each in ((columns[combine] != columns["label"]) & known, known)
    )
    middles = (starts + 1 + np.minimum(starts + _LEAST_WINDOW, len(known))) / 2
    return pd.Series(100 * wrong / counts.clip(1), middles)[counts > 0]


def error_in_windows(comparison: Comparison) -> Iterator[Plot]:
    lines = {}
    for number, row in enumerate(comparison.rows):
        stored = (columns for columns in map(stored_predictions, row.runs) if row.combine in columns)
        errors = [_error_by_hundreds(columns, row.combine) for columns in stored]
        if errors and comparison.facts["setting"] != "offline":
            lines[number] = pd.concat(errors)
    if lines:
        axes = _along_stream(comparison, lines, "error (%)", _LEAST_WINDOW)
        fit_axis(axes, np.concatenate([line.get_ydata() for line in axes.lines[: len(lines)]]))
        yield "windows", "Error along the stream", axes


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
        yield "logged_" + re.sub(r"\W", "_", name), f"Logged: {words}", axes


def examples(comparison: Comparison) -> Iterator[Plot]:
    """Of a segmenter, if its run was asked to keep them: the last frame of its first few domains, for each row."""
    for number, row in enumerate(comparison.rows, 1):
        paths = sorted(Path(row.runs[0].origin, EXAMPLES).glob("*.png"))[:4]
        if paths and row.first.get("has_examples"):
            strips = [Image.open(path) for path in paths]
            heights = [strip.height / strip.width for strip in strips]
            panels = np.ravel(new_axes(2 * COLUMN, 0.4 + 2 * COLUMN * sum(heights), rows=len(strips)))
            for axes, strip, path in zip(panels, strips, paths, strict=True):
                axes.imshow(strip)
                axes.set(xticks=[], yticks=[], ylabel=domain_name(path.stem), frame_on=False)
            yield f"row{number}_frames", f"{row.title}: example frames", panels[0]


_LEAST_IN_A_BIN = 10


def reliability(comparison: Comparison) -> Iterator[Plot]:
    """Over all domains and seeds. Nothing, if no row has its confidences stored."""
    axes = new_axes(COLUMN, 2.8)
    for row, style, ece in zip(comparison.rows, row_styles(comparison.rows), comparison.by_row("ece"), strict=True):
        stored = filter(None, map(stored_predictions, row.runs))
        of_runs = [bins for each in stored if (bins := calibration_bins(each, row.combine)) is not None]
        if len(of_runs) == len(row.runs) and not np.isnan(ece):
            images, confidence, right = np.sum(of_runs, axis=0)
            shown = images >= min(_LEAST_IN_A_BIN, images.max())
            across, up = (100 * total[shown] / images[shown] for total in (confidence, right))
            axes.plot(across, up, label=label_of(row), markersize=3, linewidth=1.2, clip_on=False, **style)
    if axes.lines:
        axes.plot([0, 100], [0, 100], color="grey", linewidth=0.8, linestyle="--", zorder=0)
        axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="confidence (%)", ylabel="accuracy (%)")
        yield "reliability", "Reliability", axes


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


def _draw(axes: Any, across: Any, seeds: Any, place: tuple[int, int], **look: Any) -> None:
    """A line through the means of each point's `seeds`, with their standard deviations. It is one of several."""
    means, spread = [np.mean(each) for each in seeds], [np.std(each, ddof=1) if len(each) > 1 else 0 for each in seeds]
    axes.plot(across, means, alpha=0)  # a shifted line does not count for the limits
    aside = {"yerr": spread, "transform": figures.dodge(axes, *place), "elinewidth": 0.6} if any(spread) else {}
    axes.errorbar(across, means, markersize=2.5, linewidth=1, **aside, **look)


def _against(ablation: Ablation, key: str) -> Any:
    """One line for each method and each choice of the other keys."""
    lines, several_methods = defaultdict(list), len(set(labels := ablations.labels(ablation))) > 1
    for row, label in zip(ablation.rows, labels, strict=True):
        if key in (values := ablations.settings(row)):
            others = [other for other in ablation.keys if other != key and other in values]
            words = [f"{ablation.heading(other)} {ablations.as_text(values[other])}" for other in others]
            name = ", ".join([label, *words] if several_methods or not words else words)
            lines[name].append((values[key], row.means, row))
    axes = new_axes(COLUMN, 2.4)
    styles = row_styles([points[0][2] for points in lines.values()])
    for number, (name, points) in enumerate(lines.items()):
        across, errors, _ = zip(*sorted(points, key=lambda point: point[0]), strict=True)
        _draw(axes, across, errors, (number, len(lines)), label=f" {textwrap.fill(name, 40)}", **styles[number])
    for row, style in zip(ablation.rows, row_styles(ablation.rows), strict=True):
        if key not in ablations.settings(row):  # the parent
            axes.axhline(row.means.mean(), color=style["color"], linewidth=1, label=label_of(row))
    _set_scale(axes, sorted({value for points in lines.values() for value, *_ in points}))
    axes.set(xlabel=ablation.heading(key).lower(), ylabel=f"mean {ablation.comparison.metric.word} (%)")
    return axes


def ablation_plots(ablation: Ablation) -> Iterator[Plot]:
    for key in ablation.numeric_keys:
        yield re.sub(r"\W+", "_", key.lower()), f"By {ablation.heading(key).lower()}", _against(ablation, key)


_MOST_ROWS = 28  # the best ones; more would be unreadable


def _by_domain(comparison: Comparison, column: str, label: str) -> Any:
    domains, rows, values = labelled(comparison.example), comparison.rows, comparison.by_run(column, "position")
    axes = new_axes(COLUMN, 2.6)
    for number, (row, style) in enumerate(zip(rows, row_styles(rows), strict=True)):
        if not (seeds := values.loc[number].dropna()).empty:
            _draw(axes, range(seeds.shape[1]), seeds.to_numpy().T, (number, len(rows)), label=label_of(row), **style)
    if comparison.metric.sign > 0:  # where higher is better, that would squash the best
        fit_axis(axes, values)
    if len(domains) <= 30 and not comparison.example["stream"]["design"].get("shuffle_order"):
        titles = [domain_label(domain, domains) for domain in domains]
        axes.set_xticks(range(len(domains)), titles, rotation=45, ha="right", rotation_mode="anchor", fontsize=6)
    else:
        axes.set_xlabel("position of the domain in the stream")
    axes.set_ylabel(label)
    return axes


def _against_cost(comparison: Comparison) -> Any:
    axes = new_axes(COLUMN, 2.4)
    rows, seconds = comparison.rows, comparison.by_row("seconds")
    for row, style, cost in zip(rows, row_styles(rows), seconds, strict=True):
        sd = row.means.std(ddof=1) if len(row.means) > 1 else None
        axes.errorbar(cost, row.means.mean(), sd, label=label_of(row), markersize=4, **style | {"linestyle": ""})
    axes.set(xlabel="adaptation time (s)", ylabel=f"mean {comparison.metric.word} (%)")
    fit_axis(axes, seconds, "x")
    if comparison.metric.sign > 0:
        fit_axis(axes, comparison.by_row())
    return axes


def _member_gains(comparison: Comparison, gains: Sequence[tuple[Row, np.ndarray]], since: str) -> Any:
    axes = new_axes(COLUMN, max(1.6, 0.6 + 0.25 * len(gains)))
    members = comparison.facts["members"]
    for number, member in enumerate(members):
        positions = np.arange(len(gains)) + 0.8 * ((number + 0.5) / len(members) - 0.5)
        axes.barh(positions, [gain[number] for _, gain in gains], 0.8 / len(members), label=f" {member}")
    axes.set_yticks(range(len(gains)), [label_of(row) for row, _ in gains])
    axes.set_ylim(len(gains) - 0.5, -0.5)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel(textwrap.fill(f"gain over {since} (points)", 30))
    return axes


def comparison_plots(whole: Comparison, baseline: int | None) -> Iterator[Plot]:
    yield from logged_values(replace(whole, rows=whole.rows[-_MOST_ROWS:]))
    yield from examples(whole)
    if not whole.has_labels:
        return
    best = (whole.metric.sign * whole.by_row()).nsmallest(_MOST_ROWS).index.sort_values()
    comparison, members = replace(whole, rows=[whole.rows[n] for n in best]), range(len(whole.facts["members"]))
    metric = whole.metric
    yield "stream", f"{metric.heading} by domain", _by_domain(comparison, "value", f"{metric.word} (%)")
    yield from error_in_windows(comparison)
    if comparison.frame["clean"].notna().any():
        yield "forgetting", "Forgetting", _by_domain(comparison, "clean", "clean error after the domain (%)")
    yield "cost", f"{metric.heading} against cost", _against_cost(comparison)
    yield from reliability(comparison)
    if whole.facts["setting"] == "offline":
        gains = np.transpose([whole.by_row(f"member {number} gain") for number in members])
        yield "members", "Member gains", _member_gains(whole, [(whole.rows[n], gains[n]) for n in best], "Source")
        for number, row in enumerate(comparison.rows, 1):
            yield from ((f"row{number}_{name}", title, axes) for name, title, axes in paper_figures(row))
    elif baseline is not None and len(best) > 1:
        values = whole.metric.sign * np.transpose([whole.by_row(f"member {number}") for number in members])
        others = [(whole.rows[n], values[baseline] - values[n]) for n in best if n != baseline]
        yield "members", "Member gains", _member_gains(whole, others, whole.rows[baseline].title)


def _by_epoch(row: Row) -> Any:
    domains = row.records[0]["domains"][:20]
    columns = min(5, len(domains))
    lines = math.ceil(len(domains) / columns)
    panels = np.ravel(new_axes(max(5, 2.5 * columns), 2.2 * lines + 1.2, lines, columns))
    for axes, domain in zip(panels, domains, strict=False):
        for number, split in enumerate(SPLITS):
            errors = [epoch[split]["diagnostics"]["mean_member_error"] for epoch in domain["epochs"] if split in epoch]
            if errors:
                axes.plot(100 - np.array(errors), label=split, markersize=3, **figures.style_of(number))
        axes.set_xlabel(f"epoch, on {domain_label(domain, domains)}")
        axes.xaxis.get_major_locator().set_params(integer=True)
    for axes in panels[len(domains) :]:
        axes.remove()
    panels[0].figure.supylabel("mean member accuracy (%)")
    return panels[0]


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
            axes.scatter([x for x, _ in known], [y for _, y in known], s=14, label=label, **figures.style_of(number))
            points += known
    if len(points) > 2 and np.ptp(points, axis=0).all():
        pearson, spearman = (test(*np.transpose(points)) for test in (stats.pearsonr, stats.spearmanr))
        text = f"Pearson r = {pearson[0]:.2f} (p = {pearson[1]:.1g}), Spearman ρ = {spearman[0]:.2f}"
        axes.annotate(text, (0.02, 1.02), xycoords="axes fraction")
    axes.set_xlabel(f"{across[1].replace('_', ' ').replace('clesp', 'CLESP')}, {across[0]} split")
    axes.set_ylabel(f"{up[1].replace('_', ' ')}, {up[0]} split")


def paper_figures(row: Row) -> Iterator[Plot]:
    yield "epochs", f"{row.name}: accuracy by epoch, seed {row.seeds[0]}", _by_epoch(row)
    panels = new_axes(11.5, 4.2, columns=3)
    for axes, name in zip(panels, ("cross_entropy", "member_entropy", "diversity"), strict=True):
        _scatter(axes, row, ("tuning", "clesp_loss"), ("tuning", name))
    yield "loss", f"{row.name}: what the CLESP loss tracks", panels[0]
    if "validation" in row.records[0]["domains"][0]["epochs"][0]:
        axes = new_axes(4.8, 4.2)
        _scatter(axes, row, ("validation", "cross_entropy"), ("evaluation", "cross_entropy"))
        yield "validation", f"{row.name}: validation against evaluation loss", axes
