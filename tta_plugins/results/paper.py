"""Tables for print: one per comparison, and one that puts them side by side."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tta_plugins.data.registry import facts_of
from tta_plugins.errors import choose, unknown
from tta_plugins.protocols.scores import SCORES
from tta_plugins.results import names, tables
from tta_plugins.results.comparison import Comparison, Row
from tta_plugins.results.grid import Grid
from tta_plugins.results.record import caveat

DEFAULT_COLUMNS = ("corruptions", "mean")
_OTHER_COLUMNS: dict[str, tuple[str, Callable[[Row], str]]] = {
    "seeds": ("Seeds", lambda row: str(len(row.runs))),
    "combine": ("Combined by", lambda row: row.combine.replace("_", " ")),
    "time": ("Time (s)", lambda row: f"{row.mean_of('seconds'):.0f}"),
    "memory": ("Memory (MB)", lambda row: f"{row.mean_of('peak_memory_mb'):,.0f}"),
    "parameters": ("Parameters", lambda row: f"{tables.parameters(row):,}"),
    "trained": ("Trained", lambda row: f"{row.records[0]['trained_parameters']:,}"),
    "uses": ("Uses", tables.privileges),
}
COLUMNS = (*DEFAULT_COLUMNS, "members", *_OTHER_COLUMNS, *SCORES)
_SETTINGS = {"reset_each_shift": "episodic", "mixed_domains": "mixed", "_": ", "}
Column = tuple[str, list[str], Sequence[float]]  # heading, cells, and the errors among which the lowest is bold


def with_rows(comparisons: Sequence[Comparison], wanted: Sequence[str]) -> list[Comparison]:
    """Only these rows, in this order. A comparison that has none of them goes."""
    every_row = [row for comparison in comparisons for row in comparison.rows]
    for name in wanted:
        if not any(name.lower() in names.answers_to(row) for row in every_row):
            raise unknown("row", name, [row.name for row in every_row])
    kept = []
    for comparison in comparisons:
        rows = {id(row): row for name in wanted for row in comparison.rows if name.lower() in names.answers_to(row)}
        if rows:
            kept.append(replace(comparison, rows=list(rows.values())))
    return kept


def column_names(comparisons: Sequence[Comparison], typed: Sequence[str]) -> list[str]:
    corruptions = [name for comparison in comparisons for name in comparison.corruptions]
    return [choose("column", name, dict.fromkeys([*COLUMNS, *corruptions])) for name in typed]


def mean_and_sd(row: Row) -> str:
    errors = row.mean_errors()
    return f"{errors.mean():.2f}" + (f" ± {errors.std(ddof=1):.2f}" if len(errors) > 1 else "")


def _errors(heading: str, values: Sequence[float]) -> Column:
    return heading, [f"{value:.1f}" for value in values], values


def columns_of(comparison: Comparison, name: str) -> list[Column]:
    rows, corruptions = comparison.rows, comparison.corruptions
    if name == "mean":
        return [("Mean", list(map(mean_and_sd, rows)), [row.mean_errors().mean() for row in rows])]
    if name == "members":
        by_member = zip(comparison.facts["members"], *(row.member_errors() for row in rows), strict=True)
        return [_errors(member.partition(":")[2] or member, errors) for member, *errors in by_member]
    if name in SCORES:
        sign = -1 if SCORES[name].higher_is_better else 1
        values = [sign * np.mean(found) if len(found := row.scores(name)) else np.inf for row in rows]
        cells = [tables.score_cell(row, name) for row in rows]
        return [(SCORES[name].heading, cells, values if len(set(cells)) > 1 else [])]
    if name in _OTHER_COLUMNS:
        heading, cell = _OTHER_COLUMNS[name]
        return [(heading, list(map(cell, rows)), [])]
    shown = [corruption for corruption in corruptions if name in (corruption, "corruptions")]
    return [_errors(names.column_name(c), [row.by_corruption([c]).mean() for row in rows]) for c in shown]


def as_grid(title: str, labels: list[str], columns: list[Column], notes: list[str]) -> Grid:
    columns = [column for column in columns if any(column[1])]
    bold = {
        (row, place)
        for place, (_, _, values) in enumerate(columns, 1)
        for row, value in enumerate(values)
        if len(labels) > 1 and value <= np.nanmin(values) + 1e-9
    }
    rows = [list(cells) for cells in zip(labels, *(cells for _, cells, _ in columns), strict=True)]
    return Grid(title, ["Method", *(heading for heading, _, _ in columns)], rows, list(filter(None, notes)), bold)


def in_words(text: str) -> str:
    for key, word in _SETTINGS.items():
        text = text.replace(key, word)
    return text


def _seeds_note(rows: Sequence[Row]) -> str:
    least, most = (extreme(len(row.runs) for row in rows) for extreme in (min, max))
    return "One seed." if most == 1 else f"Mean ± sd over {most if least == most else f'{least} to {most}'} seeds."


def _by_row(rows: Sequence[Row], note_of: Callable[[Row], str]) -> list[str]:
    """Each note once, after the rows that it is about. A method stands for its rows if they all have that note."""
    about: dict[str, dict[str, None]] = {}
    for row in rows:
        namesakes = [other for other in rows if names.method_name(other) == names.method_name(row)]
        alike = all(note_of(other) == note_of(row) for other in namesakes)
        about.setdefault(note_of(row), {})[names.method_name(row) if alike else names.proper_name(row)] = None
    return [f"{_listed(list(labels), len(about) == 1)}: {note}" for note, labels in about.items() if note]


def _listed(labels: list[str], are_all: bool) -> str:
    return "All rows" if are_all and len(labels) > 2 else ", ".join(labels)


def fine_print(rows: Sequence[Row]) -> list[str]:
    def uses(row: Row) -> str:
        return f"uses {tables.privileges(row)}." if tables.privileges(row) not in ("", "tuning") else ""

    def same_order(row: Row) -> str:
        return "every seed met the same images in the same order." if row.seed_note() else ""

    notes = [note for note_of in (uses, Row.tuning_note, same_order) for note in _by_row(rows, note_of)]
    return [_seeds_note(rows), *notes, *dict.fromkeys(caveat(row.records[0]) for row in rows)]


def _members(comparison: Comparison) -> str:
    return ", ".join(comparison.facts["members"])


def comparison_table(comparison: Comparison, chosen: Sequence[str] = DEFAULT_COLUMNS) -> Grid:
    labels = list(map(names.proper_name, comparison.rows))
    if not comparison.has_labels:
        signs = tables.by_health(comparison)
        return replace(signs, rows=[[label, *row[1:]] for label, row in zip(labels, signs.rows, strict=True)])
    if len(comparison.corruptions) == 1 and "mean" in chosen:  # its one domain would repeat the mean
        chosen = [name for name in chosen if name != "corruptions"]
    if tuple(chosen) in (DEFAULT_COLUMNS, ("mean",)):
        chosen = [*chosen, *comparison.shown_scores]
    columns = [column for name in chosen for column in columns_of(comparison, name)]
    notes = [f"Members: {_members(comparison)}.", *fine_print(comparison.rows)]
    grid = as_grid(f"Error (%) on {in_words(comparison.title)}", labels, columns, notes)
    headings = {names.column_name(name): name for name in comparison.corruptions} | {"Mean": "mean"}
    return tables.with_cited(grid, comparison, headings)


def _headings(comparisons: Sequence[Comparison]) -> list[str]:
    """By what differs between them, and by number where that is not enough."""
    facts = [(facts_of(c.facts["data set"]).title, in_words(c.facts["setting"])) for c in comparisons]
    differing = [place for place in (0, 1) if len({pair[place] for pair in facts}) > 1]
    words = [", ".join(pair[place] for place in differing) for pair in facts]
    return [f"{text} ({n})".strip() if words.count(text) > 1 else text for n, text in enumerate(words, 1)]


def summary_table(comparisons: Sequence[Comparison], order: Sequence[str] = ()) -> Grid | None:
    """None unless two or more have labels. `order` holds names of rows."""
    comparisons = [comparison for comparison in comparisons if comparison.has_labels]
    if len(comparisons) < 2:
        return None
    every_row = [row for comparison in comparisons for row in comparison.rows]
    ordered = [row for name in order for row in every_row if name.lower() in names.answers_to(row)]
    labels = list(dict.fromkeys(map(names.proper_name, ordered + every_row)))
    columns: list[Column] = []
    notes = []
    for heading, comparison in zip(_headings(comparisons), comparisons, strict=True):
        rows = {names.proper_name(row): row for row in comparison.rows}
        cells = [mean_and_sd(rows[label]) if label in rows else "–" for label in labels]
        columns.append((heading, cells, [rows[n].mean_errors().mean() if n in rows else np.nan for n in labels]))
        described = in_words(comparison.title).removeprefix(f"{heading}, ")
        notes.append(f"{heading}: {described}; {_members(comparison)}.")
    return as_grid("Mean error (%)", labels, columns, [*fine_print(every_row), *notes])
