"""Sorting runs into the tables that they may share, and the rows that they are seeds of."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tta_plugins.results.comparison import Comparison, Row, Run, labelled
from tta_plugins.results.record import Record, title


def _time_limit(record: Record) -> dict[str, Any] | None:
    """Measured time differs from one device to the next."""
    limit = record.get("time_limit")
    return limit | {"device": record["device"]} if limit and limit["cost"] == "time" else limit


def _shared_facts(record: Record) -> dict[str, Any]:
    design = dict(record["stream"]["design"])
    visited = sorted((domain["name"], domain["severity"], domain["samples"]) for domain in labelled(record))
    return {
        "data set": record["dataset"],
        "setting": record["setting"],
        "members": [member["name"] for member in record["members"]],
        "weights": [member["weights_hash"] for member in record["members"]],
        "image count": sorted({samples for _, _, samples in visited}),
        "batch size": record["batch_size"],
        "time limit": _time_limit(record),
        "unknown classes": design.get("open_set"),
        "stream": [design | {"images": None}, [entry[:2] for entry in visited]],
    }


def _grouped(runs: Iterable[Run], key: Any) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[json.dumps(key(run), sort_keys=True)].append(run)
    return list(groups.values())


def _row_key(run: Run) -> list[Any]:
    names = ("name", "method", "revision", "earlier_revisions", "hyperparameters", "precision")
    return [run.submission, run.record.get("tuning"), *(run.record[name] for name in names)]


def _settings(record: Record) -> dict[str, Any]:
    return record["hyperparameters"] | {name: record[name] for name in ("method", "revision")} | _row_marks(record)


def _tell_apart(rows: list[Row]) -> None:
    """Rows of one name get the hyperparameters that differ between them."""
    by_name = defaultdict(list)
    for row in rows:
        by_name[row.name].append(row)
    for namesakes in by_name.values():
        settings = [_settings(row.records[0]) for row in namesakes]
        keys = sorted({key for setting in settings for key in setting})
        differing = [key for key in keys if len({str(setting.get(key)) for setting in settings}) > 1]
        for row, setting in zip(namesakes, settings, strict=True):
            details = [f"{key} {setting[key]}" for key in differing if key in setting]
            if "tuning" in row.records[0] and not all("tuning" in other.records[0] for other in namesakes):
                details.append("tuned")
            if row.runs[0].submission:
                details.append(row.runs[0].submission)
            row.name += f" ({', '.join(details)})" if details else ""


def _comparison(marks: dict[str, Any], runs: list[Run], combine: str | None) -> Comparison:
    comparison = Comparison(_shared_facts(runs[0].record), marks, [])
    for _, seeds in (part for group in _grouped(runs, _row_key) for part in _consistent(group, _row_marks)):
        repeats = _grouped(sorted(seeds, key=lambda run: run.record["seed"]), lambda run: run.record["seed"])
        comparison.notes += [
            f"Left out: {run.origin} repeats {same[0].origin}." for same in repeats for run in same[1:]
        ]
        record = seeds[0].record
        comparison.rows.append(Row(title(record), [same[0] for same in repeats], combine or record["combine"]))
    _tell_apart(comparison.rows)
    for row in comparison.rows:
        own_code = any(
            value for record in row.records for value in _marks(record, ("method's code", "members' code")).values()
        )
        if own_code and not all("inputs" in record for record in row.records):
            comparison.notes.append(
                f"{row.name}: some seeds were recorded without a hash of their code, which may differ."
            )
    has_labels = comparison.has_labels
    comparison.rows.sort(key=lambda row: (-row.mean_errors().mean() if has_labels else 0, row.name))
    all_seeds = {seed for row in comparison.rows for seed in row.seeds}
    missing = {row.name: sorted(all_seeds - set(row.seeds)) for row in comparison.rows}
    listed = [f"{name} (seed {' '.join(map(str, seeds))})" for name, seeds in missing.items() if seeds]
    if listed:
        comparison.notes.append(f"Missing runs: {'; '.join(listed)}.")
    return comparison


def _marks(record: Record, names: Sequence[str]) -> dict[str, Any]:
    """Of a record's hashes of its inputs, those named. An older record has none, and so contradicts none."""
    return {name: value for name, value in record.get("inputs", {}).items() if name in names}


def _table_marks(record: Record) -> dict[str, Any]:
    stream = {f"stream at seed {record['seed']}": record["stream"]["fingerprint"]}
    return stream | _marks(record, ("images", "image size", "framing", "members' code", "prompts"))


def _row_marks(record: Record) -> dict[str, Any]:
    return _marks(record, ("method's code", "source images"))


def _consistent(
    runs: list[Run], marks_of: Callable[[Record], dict[str, Any]]
) -> list[tuple[dict[str, Any], list[Run]]]:
    """The runs in parts within which no two marks contradict each other, each with the marks of its runs."""
    parts: list[tuple[dict[str, Any], list[Run]]] = []
    for run in runs:
        marks = marks_of(run.record)
        fitting = [part for part in parts if all(part[0].get(name, value) == value for name, value in marks.items())]
        if not fitting:
            parts.append(({}, []))
        known, part = (fitting or parts[-1:])[0]
        known |= marks
        part.append(run)
    return parts


def compare(runs: Iterable[Run], combine: str | None = None) -> list[Comparison]:
    """`combine` shows every row under one rule; None, under its own."""
    groups = _grouped(runs, lambda run: _shared_facts(run.record))
    comparisons = [_comparison(*part, combine) for group in groups for part in _consistent(group, _table_marks)]
    comparisons.sort(key=lambda comparison: (-len(comparison.rows), comparison.title, len(comparison.facts["members"])))
    for comparison in comparisons[1:]:
        first = comparisons[0]
        differing = [name for name, value in comparison.facts.items() if value != first.facts[name]]
        differing = differing or [
            name.partition(" at seed")[0]
            for name, mark in comparison.marks.items()
            if first.marks.get(name, mark) != mark
        ]
        listed = ", ".join(dict.fromkeys(differing)) or "stream"
        comparison.notes.append(f"Not comparable with the first table: the runs differ in {listed}.")
    return comparisons
