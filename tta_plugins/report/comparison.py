"""Sorting runs into the tables that they may share and the rows that they are seeds of, and each table's DataFrame."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from tta_plugins.data.registry import facts_of
from tta_plugins.errors import UserError, unknown
from tta_plugins.metrics.scores import SCORES, mean_error
from tta_plugins.names import plain_name
from tta_plugins.records import tuning
from tta_plugins.records.record import Record, revision_mark
from tta_plugins.tasks.registry import task_of_record
from tta_plugins.tasks.task import Metric

Item = TypeVar("Item")
AVERAGED = ("changed", "confidence", "spread", "kappa")  # of the label-free metrics


@dataclass(frozen=True)
class Run:
    record: Record
    origin: str
    submission: str = ""  # who submitted it, if it comes from an archive
    track: str = ""
    unchecked: tuple[str, ...] = ()  # what verification could not derive
    predictions: bytes = b""  # if it comes from an archive; else they lie in `origin`
    place: tuple[int, ...] = ()  # in the grid of the sweep that planned it
    grid_keys: tuple[str, ...] = ()


@dataclass
class Row:
    """One method with one set of hyperparameters: a run per seed."""

    runs: list[Run]
    combine: str
    renamed: str = ""  # what a report calls its method
    details: list[str] = field(default_factory=list)  # that tell it from its namesakes

    def __post_init__(self) -> None:
        self.records = [run.record for run in self.runs]
        self.first, self.seeds = self.records[0], [record["seed"] for record in self.records]

    @property
    def method_name(self) -> str:
        return self.renamed or plain_name(self.first["name"])

    @property
    def method_title(self) -> str:
        return self.renamed or plain_name(self.first["title"])

    @property
    def latex(self) -> str:
        """Its user's own markup for its method's name. That in someone's submission is not trusted."""
        return "" if self.renamed or self.runs[0].submission else self.first.get("latex", "")

    def _with_details(self, name: str, details: list[str]) -> str:
        return name + revision_mark(self.first) + (f" ({', '.join(details)})" if details else "")

    @property
    def name(self) -> str:
        return self._with_details(self.method_name, self.details)

    @property
    def title(self) -> str:
        """As a paper prints it. A key is named by its last word, where that is enough."""
        short = [re.sub(r"^[A-Z_]+\.", "", detail) for detail in self.details]
        is_enough = len({detail.split()[0] for detail in short}) == len(short)
        return self._with_details(self.method_title, short if is_enough else self.details)

    def answers_to(self, typed: str) -> bool:
        whole = self._with_details(self.method_title, self.details)
        spellings = (self.first["name"], self.method_name, self.method_title, self.name, self.title, whole)
        return typed.lower() in (spelling.lower() for spelling in spellings)

    def value(self, domain: dict[str, Any]) -> float | None:
        metric = self.first["metric"]
        return domain[metric] if self.combine == self.first["combine"] else domain[f"{metric}s"][self.combine]

    @cached_property
    def means(self) -> np.ndarray:
        """Of the metric, one per run."""
        return np.array([mean_error(list(map(self.value, record["domains"]))) for record in self.records], dtype=float)

    def seed_note(self) -> str:
        """Why its deviation over seeds says less than it seems to, if so."""
        if len(self.runs) < 2 or len({record["stream"]["fingerprint"] for record in self.records}) > 1:
            return ""
        if self.first["setting"] == "offline":  # its seed draws the splits
            return ""
        effect = "only the method's own random draws" if np.ptp(self.means) else "nothing, and the sd is 0"
        return f"Its seeds all met the same images in the same order, so they vary {effect}. Set TEST.SHUFFLE True."

    def tuning_note(self) -> str:
        return tuning.describe(self.first["tuning"]) if "tuning" in self.first else ""


def _column_name(domain: str) -> str:
    return f"{domain} (domain)" if domain.lower() == "mean" else domain


def _lines(row: Row, record: Record) -> Iterator[dict[str, Any]]:
    """One for each domain."""
    metric = record["metric"]
    under_another_rule = row.combine != record["combine"] and len(record["members"]) > 1
    whole = {name: score.of_record(record) for name, score in SCORES.items() if score.of_record}
    whole |= {"seed": record["seed"], "seconds": record["seconds"], "peak_memory_mb": record["peak_memory_mb"]}
    scores = [name for name, score in SCORES.items() if not (score.follows_rule and under_another_rule)]
    for position, domain in enumerate(record["domains"]):
        line = dict(
            position=position, round=domain["round"], corruption=_column_name(domain["name"]), value=row.value(domain)
        )
        line |= {name: domain.get("scores", {}).get(name) for name in scores} | {"clean": domain.get("clean_error")}
        line |= {name: domain.get("health", {}).get(name) for name in AVERAGED}
        line |= {f"member {number}": value for number, value in enumerate(domain[f"member_{metric}s"])}
        if "source_error" in domain:
            gains = np.subtract(domain["source_member_errors"], domain["member_errors"])
            line |= {f"member {number} gain": gain for number, gain in enumerate(gains)} | {
                "ensemble": domain["source_errors"][row.combine] - domain["errors"][row.combine],
                "mean member": gains.mean(),
                "ensemble, best epoch": domain["source_error"] - domain["best_epoch"]["error"],
            }
        yield line | whole


@dataclass(frozen=True)
class CitedRow:
    """From the literature, and not from a run."""

    name: str
    errors: dict[str, float]  # by corruption, and "mean"
    citations: tuple[str, ...]


@dataclass
class Comparison:
    facts: dict[str, Any]  # what all its runs share
    marks: dict[str, Any]  # what none of them contradicts
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    cited: list[CitedRow] = field(default_factory=list)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """One line per row, seed and domain. Every table and plot is a pivot of this."""
        numbered = [(number, row, record) for number, row in enumerate(self.rows) for record in row.records]
        frame = pd.DataFrame(line | {"row": n} for n, row, record in numbered for line in _lines(row, record))
        frame = frame.reindex(columns=list(dict.fromkeys([*frame.columns, *SCORES])))
        figures = frame.columns.difference(["row", "seed", "position", "round", "corruption"])
        return frame.astype(dict.fromkeys(figures, float))

    def by_run(self, column: str = "value", across: str | None = None) -> Any:
        """Means, indexed by row and seed. `across` names what becomes the columns."""
        if across:
            return self.frame.groupby(["row", "seed", across])[column].mean().unstack().dropna(axis=1, how="all")
        return self.frame.groupby(["row", "seed"])[column].mean()

    def by_row(self, column: str = "value", across: str | None = None) -> Any:
        """Means over the seeds. A row that lacks the column in one of its runs has NaN."""
        of_runs = self.by_run(column, across)
        return of_runs.groupby("row").mean().mask(of_runs.isna().groupby("row").any())

    @property
    def example(self) -> Record:
        return self.rows[0].first

    @property
    def metric(self) -> Metric:
        return task_of_record(self.example).metric

    def find(self, typed: str) -> int | None:
        """The number of the row of that name, or else of the first of that method."""
        exact = [number for number, row in enumerate(self.rows) if row.name.lower() == typed.lower()]
        return next(iter(exact or [number for number, row in enumerate(self.rows) if row.answers_to(typed)]), None)

    @property
    def has_labels(self) -> bool:
        return bool(labelled(self.example))

    @property
    def corruptions(self) -> list[str]:
        present = dict.fromkeys(domain["name"] for domain in labelled(self.example))
        listed = self.example["stream"]["design"]["corruptions"]
        return [_column_name(name) for name in dict.fromkeys([*listed, *present]) if name in present]

    @property
    def drift(self) -> dict[str, Any]:
        """Of a CCC stream, or else nothing."""
        return dict(self.example["stream"]["design"].get("drift", {}))

    @property
    def shown_scores(self) -> list[str]:
        """Those that its protocol is about."""
        design = self.example["stream"]["design"]
        return [name for name, score in SCORES.items() if score.is_shown(design) and self.frame[name].notna().any()]

    @property
    def title(self) -> str:
        design = self.example["stream"]["design"]
        images = "all images" if design["images"] == -1 else f"{design['images']:,} images per domain"
        if design.get("offset"):
            images += f" after the first {design['offset']:,}"
        parts = [facts_of(self.facts["data set"]).title, self.facts["setting"]]
        if drift := self.drift:
            parts.append(f"{drift['level']}, speed {drift['speed']}")
            images = f"{drift['parts'] * design['images']:,} images"
        if "imbalance" in design:
            parts.append(f"imbalance {design['imbalance']:g}")
        if any(design["severities"]):
            parts.append(f"severity {' '.join(map(str, design['severities']))}")
        if design["rounds"] > 1:
            parts.append(f"{design['rounds']} rounds")
        if limit := self.facts["time limit"]:
            parts.append(f"stream speed {limit['speed']:g} by {limit['cost']}")
        if unknown := self.facts["unknown classes"]:
            share = f" at {unknown['share']:.0%}" if unknown["share"] else ""
            parts.append(f"unknown {' and '.join(unknown['classes']) or 'classes'}{share}")
        return ", ".join([*parts, images, f"batch {self.facts['batch size']}"])


def labelled(record: Record) -> list[dict[str, Any]]:
    return [domain for domain in record["domains"] if domain["error"] is not None]


def _time_limit(record: Record) -> dict[str, Any] | None:
    """Measured time differs from one device to the next."""
    limit = record.get("time_limit")
    if limit is None:
        return None
    return {**limit, "device": record["device"]} if limit["cost"] == "time" else dict(limit)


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


def grouped(items: Iterable[Item], key: Callable[[Item], Any]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[json.dumps(key(item), sort_keys=True)].append(item)
    return list(groups.values())


def _row_key(run: Run) -> list[Any]:
    names = ("name", "method", "revision", "earlier_revisions", "hyperparameters", "precision", "encoder")
    return [run.submission, run.record.get("tuning"), *(run.record.get(name) for name in names)]


def _settings(record: Record) -> dict[str, Any]:
    marks = {name.removeprefix("method's "): mark and mark[:6] for name, mark in _row_marks(record).items()}
    method = record["method"].removeprefix("python:").replace(":", ".")
    return record["hyperparameters"] | {"method": method, "revision": record["revision"]} | marks


def _tell_apart(rows: list[Row]) -> None:
    """Rows of one name get the hyperparameters that differ between them."""
    for namesakes in grouped(rows, lambda row: row.name):
        settings = [_settings(row.first) for row in namesakes]
        keys = sorted({key for setting in settings for key in setting})
        differing = [key for key in keys if len({str(setting.get(key)) for setting in settings}) > 1]
        all_tuned = all("tuning" in row.first for row in namesakes)
        for row, setting in zip(namesakes, settings, strict=True):
            row.details = [f"{key} {setting[key]}" for key in differing if setting.get(key) is not None]
            row.details += ["tuned"] * ("tuning" in row.first and not all_tuned)
            row.details += filter(None, [row.runs[0].submission])


def _comparison(marks: dict[str, Any], runs: list[Run], combine: str | None) -> Comparison:
    comparison = Comparison(_shared_facts(runs[0].record), marks, [])
    for _, seeds in (part for group in grouped(runs, _row_key) for part in _consistent(group, _row_marks)):
        repeats = grouped(sorted(seeds, key=lambda run: run.record["seed"]), lambda run: run.record["seed"])
        for kept, *others in repeats:
            comparison.notes += [f"Left out: {run.origin} repeats {kept.origin}." for run in others]
        record = seeds[0].record
        comparison.rows.append(Row([same[0] for same in repeats], combine or record["combine"]))
    _tell_apart(comparison.rows)
    for row in comparison.rows:
        hashes = [_marks(record, ("method's code", "members' code")) for record in row.records]
        if any(any(each.values()) for each in hashes) and not all("inputs" in record for record in row.records):
            comparison.notes.append(f"{row.name}: some seeds were recorded without a hash of their code.")
    sign = comparison.metric.sign
    comparison.rows.sort(key=lambda row: (-sign * np.nan_to_num(row.means.mean()), row.name))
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
    groups = grouped(runs, lambda run: _shared_facts(run.record))
    comparisons = [_comparison(*part, combine) for group in groups for part in _consistent(group, _table_marks)]
    comparisons.sort(key=lambda comparison: (-len(comparison.rows), comparison.title, len(comparison.facts["members"])))
    for comparison in comparisons[1:]:
        first = comparisons[0]
        differing = [name for name, value in comparison.facts.items() if value != first.facts[name]]
        marks = [name for name, mark in comparison.marks.items() if first.marks.get(name, mark) != mark]
        differing = differing or [name.partition(" at seed")[0] for name in marks]
        listed = ", ".join(dict.fromkeys(differing)) or "stream"
        comparison.notes.append(f"Not comparable with the first table: the runs differ in {listed}.")
    return comparisons


def _named(comparisons: Sequence[Comparison], typed: str) -> list[Row]:
    rows = [row for comparison in comparisons for row in comparison.rows]
    if not (found := [row for row in rows if row.answers_to(typed)]):
        raise unknown("row", typed, [row.name for row in rows])
    return found


def with_rows(comparisons: Sequence[Comparison], wanted: Sequence[str]) -> list[Comparison]:
    """Only these rows, in this order. A comparison that has none of them goes."""
    order = list(dict.fromkeys(id(row) for name in wanted for row in _named(comparisons, name)))
    kept = [{id(row): row for row in comparison.rows} for comparison in comparisons]
    chosen = [[rows[each] for each in order if each in rows] for rows in kept]
    return [replace(comparison, rows=rows) for comparison, rows in zip(comparisons, chosen, strict=True) if rows]


def rename(comparisons: Sequence[Comparison], typed: Sequence[str]) -> None:
    """Each of `typed` is OLD=NEW, where OLD names a method or a single row."""
    for old, _, new in (map(str.strip, text.partition("=")) for text in typed):
        if not new:
            raise UserError(f"--rename takes OLD=NEW, and '{old}' has no new name.")
        for row in _named(comparisons, old):
            whole_method = old.lower() in (row.method_name.lower(), row.method_title.lower())
            row.renamed, row.details = new, row.details if whole_method else []
    if typed and any(len({row.title for row in each.rows}) < len(each.rows) for each in comparisons):
        raise UserError("After --rename, two rows of one table would have the same name.")
