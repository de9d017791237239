"""The tables of one comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tta_plugins.protocols.scores import SCORES
from tta_plugins.results import health, statistics, tracks
from tta_plugins.results.comparison import Comparison, Row
from tta_plugins.results.grid import Grid
from tta_plugins.results.record import caveat, method_notes


def spread(values: np.ndarray) -> str:
    """The sample standard deviation, which one seed does not have."""
    return f"{values.std(ddof=1):.2f}" if len(values) > 1 else "-"


def score_cell(row: Row, name: str) -> str:
    return f"{values.mean():.2f}" if len(values := row.scores(name)) else "–"


def privileges(row: Row) -> str:
    record = row.records[0]
    marks = {
        "source data": record["used_source_data"],
        "source labels": record.get("used_source_labels"),
        "labels": record["labels_used"],
        "tuning": "tuning" in record and not record["tuning"]["on_test_data"],
        "tuning on test data": record.get("tuning", {}).get("on_test_data"),
        "added views": record["hyperparameters"].get("MODEL.ADD_VIEWS"),
        "reset each batch": record["hyperparameters"].get("MODEL.EPISODIC"),
        record["precision"]: record["precision"] != "float32",
    }
    return ", ".join(name for name, applies in marks.items() if applies)


def parameters(row: Row) -> int:
    return sum(member["parameters"] for member in row.records[0]["members"])


def _short(names: Sequence[str]) -> list[str]:
    first_words = [name.partition("_")[0] for name in names]
    return first_words if len(set(first_words)) == len(names) else list(names)


def _lowest(values: np.ndarray) -> set[tuple[int, int]]:
    """Cells of the best values, for a table whose first column holds names."""
    return {(row, column + 1) for row, column in np.argwhere(values <= values.min(0) + 1e-9).tolist()}


def _notes(comparison: Comparison) -> list[str]:
    devices = sorted({record["device"] for row in comparison.rows for record in row.records})
    notes = [caveat(comparison.example), f"Members: {', '.join(comparison.facts['members'])}."]
    notes.append(f"Time and memory on {' and on '.join(devices)}.")
    for row in comparison.rows:
        notes += [
            f"{row.name}: {note}"
            for note in (*method_notes(row.records[0]), row.seed_note(), row.tuning_note())
            if note
        ]
        if row.runs[0].track and (found := tracks.departures(row.records, row.runs[0].track)):
            notes.append(f"{row.name} departs from {row.runs[0].track}. {'; '.join(found)}.")
    return [note for note in notes + comparison.notes if note]


def with_cited(grid: Grid, comparison: Comparison, columns: Mapping[str, str]) -> Grid:
    """The grid with the comparison's cited rows. `columns` says which heading shows which corruption, or "mean"."""
    if not comparison.cited:
        return grid
    shown = [columns.get(heading) for heading in grid.header[1:]]
    rows = [
        [row.name, *(f"{row.errors[name]:.1f}" if name in row.errors else "" for name in shown)]
        for row in comparison.cited
    ]
    citations = "; ".join(dict.fromkeys(citation for row in comparison.cited for citation in row.citations))
    return replace(grid, rows=grid.rows + rows, notes=[*grid.notes, f"Published rows are copied from {citations}."])


def by_corruption(comparison: Comparison) -> Grid:
    names, cells, means = comparison.corruptions, [], []
    for row in comparison.rows:
        errors, overall = row.by_corruption(names).mean(0), row.mean_errors()
        means.append([*errors, overall.mean()])
        cost = [f"{row.mean_of('seconds'):.0f}", f"{row.mean_of('peak_memory_mb'):.0f}", f"{parameters(row):,}"]
        scores = [score_cell(row, name) for name in comparison.shown_scores]
        summary = [f"{overall.mean():.2f}", spread(overall), *scores, str(len(overall)), row.combine, *cost]
        summary.append(privileges(row))
        cells.append([row.name, *(f"{error:.1f}" for error in errors), *summary])
    header = [
        "method",
        *_short(names),
        "mean",
        "sd",
        *(SCORES[name].heading for name in comparison.shown_scores),
        "seeds",
        "combine",
        "time (s)",
        "memory (MB)",
        "parameters",
        "uses",
    ]
    grid = Grid(f"Error in %: {comparison.title}", header, cells, _notes(comparison), _lowest(np.array(means)))
    return with_cited(grid, comparison, dict(zip(_short(names), names, strict=True)) | {"mean": "mean"})


def by_member(comparison: Comparison) -> Grid:
    errors = np.array([[row.mean_errors().mean(), *row.member_errors()] for row in comparison.rows])
    cells = []
    for row, values in zip(comparison.rows, errors, strict=True):
        summary = [spread(row.mean_errors()), str(len(row.runs)), f"{row.mean_of('seconds'):.0f}"]
        trained = f"{row.records[0]['trained_parameters']:,}"
        cells.append([row.name, *(f"{value:.2f}" for value in values), *summary, trained, privileges(row)])
    header = ["method", "ensemble", *comparison.facts["members"], "sd", "seeds", "time (s)", "trained", "uses"]
    return Grid("Mean error in %, of the ensemble and of each member", header, cells, [], _lowest(errors))


def by_score(comparison: Comparison, names: Sequence[str]) -> Grid:
    cells = [
        [row.name, f"{row.mean_errors().mean():.2f}", *(score_cell(row, name) for name in names)]
        for row in comparison.rows
    ]
    return Grid("Further scores", ["method", "error", *(SCORES[name].heading for name in names)], cells)


def by_health(comparison: Comparison) -> Grid:
    cells = []
    for row in comparison.rows:
        domains = [domain for record in row.records for domain in record["domains"]]
        cells.append([row.name, *health.cells(domains), str(len(row.runs)), f"{row.mean_of('seconds'):.0f}"])
    header = ["method", *health.HEADER, "seeds", "time (s)"]
    if comparison.has_labels:
        return Grid("Signs without labels", header, cells, [health.NOTE])
    return Grid(f"Signs without labels: {comparison.title}", header, cells, [health.NOTE, *_notes(comparison)])


def _interval(low: float, high: float) -> str:
    return f"{low:+.2f} to {high:+.2f}"


def against(comparison: Comparison, baseline: Row) -> Grid:
    names = comparison.corruptions
    bootstrap, theirs = statistics.Bootstrap(len(names)), baseline.by_corruption(names)
    resampled, cells = bootstrap.means(theirs, independent=True), []
    for row in comparison.rows:
        if row is not baseline:
            ours = row.by_corruption(names)
            test = statistics.paired_test(ours, theirs)
            tested = [_interval(test.low, test.high), f"{test.p_value:.2g}"] if test else ["-", "-"]
            resampled_interval = _interval(*statistics.interval(bootstrap.means(ours) - resampled))
            has_spread = test or len(ours) > 1
            difference = f"{ours.mean() - theirs.mean():+.2f}"
            cells.append([row.name, difference, *tested, resampled_interval if has_spread else "-"])
    header = ["method", "difference", "95% interval", "p", "95% bootstrap"]
    note = "Paired t-test over corruptions, uncorrected for the number of rows; bootstrap over corruptions, then runs."
    return Grid(f"Error minus that of {baseline.name}, in points", header, cells, [note])


def offline_gains(comparison: Comparison) -> Grid:
    names, cells = comparison.corruptions, []
    bootstrap = statistics.Bootstrap(len(names))
    for row in comparison.rows:
        figures: dict[str, Any] = {
            "ensemble": lambda d, rule=row.combine: d["source_errors"][rule] - d["errors"][rule],
            "mean member": lambda d: np.mean(d["source_member_errors"]) - np.mean(d["member_errors"]),
            "ensemble, best epoch": lambda d: d["source_error"] - d["best_epoch"]["error"],
        }
        for title, figure in figures.items():
            gains = row.by_corruption(names, figure)
            limits = _interval(*statistics.interval(bootstrap.means(gains))) if gains.size > 1 else "-"
            cells.append(
                [f"{row.name}: {title}", *(f"{g:+.1f}" for g in gains.mean(0)), f"{gains.mean():+.2f}", limits]
            )
    note = "The best epoch is chosen with evaluation labels, as in IEL's tables, and under the run's own rule."
    header = ["gain of", *_short(names), "mean", "95% bootstrap"]
    return Grid("Accuracy gained on the evaluation split, in points", header, cells, [note])


def find_baseline(comparison: Comparison, name: str) -> Row | None:
    exact = [row for row in comparison.rows if row.name.lower() == name.lower()]
    loose = [row for row in comparison.rows if name.lower() in (row.records[0]["name"].lower(), row.renamed.lower())]
    return next(iter(exact or loose), None)


def tables(comparison: Comparison, baseline_name: str) -> list[Grid]:
    if not comparison.has_labels:
        return [by_health(comparison)]
    grids = [by_corruption(comparison)]
    if len(comparison.facts["members"]) > 1:
        grids.append(by_member(comparison))
    baseline = find_baseline(comparison, baseline_name)
    if baseline and len(comparison.rows) > 1:
        grids.append(against(comparison, baseline))
    if comparison.facts["setting"] == "offline":
        grids.append(offline_gains(comparison))
    if any("health" in row.records[0]["domains"][0] for row in comparison.rows):
        grids.append(by_health(comparison))
    return grids
