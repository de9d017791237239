"""Runs of one method that differ in a few keys, as a table with a column for each key."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tta_plugins.report import tables
from tta_plugins.report.comparison import Comparison, Row, grouped
from tta_plugins.report.formats import Grid
from tta_plugins.report.tables import Column

MOST_KEYS = 6
BATCH_SIZE = "TEST.BATCH_SIZE"  # the one key of the stream that leaves its images and their order alone

_WORDS = {"lr": "learning rate", "wd": "weight decay", "bn": "BatchNorm", "method": "optimizer", "params": "parameters"}


def settings(row: Row) -> dict[str, Any]:
    return row.first["hyperparameters"] | {BATCH_SIZE: row.first["batch_size"]}


def varying_keys(rows: Sequence[Row]) -> list[str]:
    """Those that differ between rows of one method, in the order of the sweep's grid."""
    values = defaultdict(set)
    for row in rows:
        for key, value in settings(row).items():
            values[key, row.first["method"]].add(json.dumps(value))
    varying = [key for (key, _), seen in values.items() if len(seen) > 1]
    in_grids = [key for row in rows for key in row.runs[0].grid_keys if key in varying]
    return list(dict.fromkeys([*in_grids, *varying]))


@dataclass(frozen=True)
class Ablation:
    comparison: Comparison  # of its rows alone
    keys: list[str]

    @property
    def rows(self) -> list[Row]:
        return self.comparison.rows

    def heading(self, key: str) -> str:
        """In words: its last part, where that is enough."""
        section, _, last = key.rpartition(".")
        words = _WORDS.get(last.lower(), last.lower().replace("_", " "))
        is_enough = sum(other.endswith(f".{last}") for other in self.keys) == 1
        return tables.domain_name(words if is_enough else f"{section} {words}")

    @property
    def numeric_keys(self) -> list[str]:
        values = {key: [settings(row)[key] for row in self.rows if key in settings(row)] for key in self.keys}
        return [key for key in self.keys if all(type(value) in (int, float) for value in values[key])]


def _in_order(rows: list[Row], keys: list[str]) -> list[Row]:
    """As the sweep's file has them. Runs that no sweep planned come last, by their values."""

    def place(row: Row) -> tuple:
        values = [settings(row).get(key) for key in keys]
        by_value = [(0, value, "") if isinstance(value, int | float) else (1, 0, str(value)) for value in values]
        in_grid = min((run.place for run in row.runs if run.place), default=(float("inf"),))
        return in_grid, row.first["name"], by_value

    return sorted(rows, key=place)


def _family(comparison: Comparison) -> list[Any]:
    """Its rows may stand beside those of another batch size."""
    marks = {name: mark for name, mark in comparison.marks.items() if "seed" not in name}
    return [comparison.facts | {"batch size": None}, marks]


def ablations(comparisons: Sequence[Comparison]) -> list[Ablation]:
    found = []
    for family in grouped((each for each in comparisons if each.has_labels), _family):
        rows = [row for comparison in family for row in comparison.rows]
        by_method = grouped(rows, lambda row: row.first["method"])
        ablated = [row for own in by_method if 0 < len(varying_keys(own)) <= MOST_KEYS for row in own]
        if keys := varying_keys(ablated):
            parents = {row.first.get("parent") for row in ablated} - {row.first["method"] for row in ablated}
            ablated += [row for row in rows if row.first["method"] in parents]
            found.append(Ablation(replace(family[0], rows=_in_order(ablated, keys), notes=[], cited=[]), keys))
    return found


def as_text(value: Any) -> str:
    return "–" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def labels(ablation: Ablation) -> list[str]:
    """The method's name alone, unless the keys leave two rows alike."""
    plain = [(row.method_title, *(as_text(settings(row).get(key)) for key in ablation.keys)) for row in ablation.rows]
    counts = Counter(plain)
    return [row.title if counts[own] > 1 else own[0] for row, own in zip(ablation.rows, plain, strict=True)]


def table(ablation: Ablation, names: Sequence[str] = tables.DEFAULT_COLUMNS) -> Grid:
    rows, comparison = ablation.rows, ablation.comparison
    if tuple(names) == tables.DEFAULT_COLUMNS:
        names = ["mean", *comparison.shown_scores]
    columns = [
        Column(ablation.heading(key), [as_text(settings(row).get(key)) for row in rows]) for key in ablation.keys
    ]
    columns += [column for name in names for column in tables.columns_of(comparison, name, in_print=True)]
    stream = comparison.title.rpartition(", batch")[0] if BATCH_SIZE in ablation.keys else comparison.title
    keys = " and ".join(map(ablation.heading, ablation.keys)).lower()
    title = f"{comparison.metric.heading} (%) by {keys}, on {tables.in_words(stream)}"
    notes = [tables.members_note(comparison), *tables.fine_print(rows)]
    return tables.as_grid(title, Column("Method", labels(ablation), latex=tables.latex_names(rows)), columns, notes)
