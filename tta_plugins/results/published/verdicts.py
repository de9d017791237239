"""Ours beside the published figures, with a verdict for each method."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tta_plugins.data.registry import facts_of
from tta_plugins.results import tables
from tta_plugins.results.comparison import Row, labelled
from tta_plugins.results.grid import Grid
from tta_plugins.results.published.diagnosis import TOLERANCES, diagnose, gap
from tta_plugins.results.published.settings import Figure, Setting, citations, departures

REPRODUCED, DIFFERS, NOT_COMPARABLE, UNPUBLISHED = "reproduced", "differs", "not comparable", "not published"
IN_TOLERANCE = "in tolerance"  # but with a known departure of ours


class Judged(NamedTuple):
    grid: Grid
    verdicts: dict[str, str]


def _is_whole(row: Row) -> bool:
    wanted = set(facts_of(row.records[0]["dataset"]).corruptions)
    return all({domain["name"] for domain in labelled(record)} == wanted for record in row.records)


def _verdict(method: str, row: Row, figure: Figure, comparable: bool, inputs_fit: bool) -> str:
    if not comparable or not (inputs_fit or method in TOLERANCES):
        return NOT_COMPARABLE
    if not gap(method, row, figure).matches:
        return DIFFERS
    if not inputs_fit:
        return NOT_COMPARABLE
    return IN_TOLERANCE if figure.departure else REPRODUCED


def _published_cells(ours: float, figure: Figure | None) -> list[str]:
    if not figure:
        return ["-"] * 4
    return [f"{figure.mean:.1f}", f"{ours - figure.mean:+.2f}", f"{figure.tolerance:g}", ", ".join(figure.sources)]


def _once_each(by_method: Mapping[str, Sequence[str]]) -> list[str]:
    methods: dict[str, list[str]] = {}
    for method, lines in by_method.items():
        for line in dict.fromkeys(lines):
            methods.setdefault(line, []).append(method)
    return [
        f"Differs{'' if len(named) == len(by_method) else ' for ' + ', '.join(named)}. {line}."
        for line, named in methods.items()
    ]


def judge(name: str, setting: Setting, rows: Mapping[str, Row], changed_keys: Mapping[str, Sequence[str]]) -> Judged:
    """`rows` and `changed_keys`, the differences from the published config, are by method."""
    differences = {
        method: [*(line for record in row.records for line in departures(record, setting)), *changed_keys[method]]
        for method, row in rows.items()
    }
    checked = all(method in rows and _is_whole(rows[method]) for method in setting.first)
    faults = diagnose(rows, setting, facts_of(setting.dataset).classes) if checked else []
    verdicts, cells = {}, []
    for method, row in rows.items():
        figure, errors = setting.rows.get(method), row.mean_errors()
        comparable = not differences[method] and _is_whole(row)
        verdicts[method] = _verdict(method, row, figure, comparable, checked and not faults) if figure else UNPUBLISHED
        ours = [f"{errors.mean():.2f}", tables.spread(errors), str(len(errors))]
        cells.append([method, *ours, *_published_cells(errors.mean(), figure), verdicts[method]])
    figures = {method: setting.rows[method] for method in rows if method in setting.rows}
    notes = [*_once_each(differences), *faults]
    if faults or not checked:
        notes.append(f"No method passes until the whole stream gives the published {' and '.join(setting.first)}.")
    notes += [f"{method}: {figure.departure}." for method, figure in figures.items() if figure.departure]
    notes += [f"{source}: {text}" for source, text in citations(list(figures.values())).items()]
    header = ["method", "ours", "sd", "seeds", "published", "difference", "tolerance", "from", "verdict"]
    return Judged(Grid(f"Error in %: ours and the literature's {name}", header, cells, notes), verdicts)
