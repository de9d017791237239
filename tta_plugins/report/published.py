"""The literature's settings and figures, and ours beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tta_plugins.catalogue import TITLES
from tta_plugins.data.registry import facts_of
from tta_plugins.leaderboard import tracks
from tta_plugins.records.record import Record
from tta_plugins.report import tables
from tta_plugins.report.comparison import CitedRow, Comparison, Row, labelled
from tta_plugins.report.formats import Grid
from tta_plugins.tasks.registry import TASKS


class Figure(msgspec.Struct, forbid_unknown_fields=True):
    """One method's published errors."""

    mean: float
    tolerance: float = 0.7
    errors: list[float] = []  # by corruption, where known
    sources: list[str] = msgspec.field(default_factory=lambda: ["benchmark"])
    departure: str = ""  # of our implementation, which no key removes


class Setting(msgspec.Struct, forbid_unknown_fields=True):
    dataset: str
    members: list[str]  # names of its one model
    weights: str  # where they come from
    rows: dict[str, Figure]
    first: tuple[str, ...] = ("source", "norm")  # the rows that learn nothing, and so check the data and the weights
    note: str = ""
    track: str = ""  # by default, the data set's continual one
    instead: dict[str, Any] = {}  # the conditions in which it differs from that track
    last_round_only: bool = False  # whether the figures are of that round, and not the mean of all

    def scored(self, row: Row) -> Row:
        """The part of a row's runs that the figures are of."""
        if not self.last_round_only:
            return row
        last = [domain for domain in row.first["domains"] if domain["round"] == row.first["domains"][-1]["round"]]
        kept = [run.record | {"domains": run.record["domains"][-len(last) :]} for run in row.runs]
        return Row([replace(run, record=record) for run, record in zip(row.runs, kept, strict=True)], row.combine)

    @property
    def heading(self) -> str:
        return TASKS[facts_of(self.dataset).task].metric.heading


class Literature(msgspec.Struct):
    sources: dict[str, str]
    settings: dict[str, Setting]


@cache
def literature() -> Literature:
    return msgspec.yaml.decode(files(__package__).joinpath("figures.yaml").read_bytes(), type=Literature)


def citations(figures: list[Figure]) -> dict[str, str]:
    """By the name of each source that these use."""
    return {name: literature().sources[name] for figure in figures for name in figure.sources}


def departures(record: Record, setting: Setting) -> list[str]:
    """In the model, the data and the stream: all that the rows of one table share."""
    names = [member["name"] for member in record["members"]]
    found = []
    if len(names) > 1 or names[0] not in setting.members:
        found.append(f"model: {', '.join(names)}, not {setting.members[0]}")
    elif not record["members"][0]["published"]:
        found.append("weights or normalisation: not the published ones")
    design = record["stream"]["design"]
    if not design.get("shuffle") and "drift" not in design and record["metric"] == "error":
        found.append("order: the files' own, not shuffled")
    return found + tracks.stream_departures(record, setting.track or f"{setting.dataset}-continual", setting.instead)


def _title(row: str) -> str:
    return TITLES.get(row) or f"{TITLES[row.removesuffix('_ensemble')]}, prompt ensemble"


def with_published_rows(comparison: Comparison) -> Comparison:
    """Where its setting is a published one. Otherwise a note says how it departs from the nearest."""
    settings = [each for each in literature().settings.values() if each.dataset == comparison.facts["data set"]]
    settings = [each for each in settings if not each.last_round_only]  # a table's mean is of all rounds
    if not settings:
        return replace(comparison, notes=[*comparison.notes, "There are no published rows for this data set."])
    records = [record for row in comparison.rows for record in row.records]
    found = [list(dict.fromkeys(line for record in records for line in departures(record, each))) for each in settings]
    differences, setting = min(zip(found, settings, strict=True), key=lambda pair: len(pair[0]))
    if differences:
        note = f"No published rows, since the setting differs. {'; '.join(differences)}."
        return replace(comparison, notes=[*comparison.notes, note])
    cited = [
        CitedRow(
            f"{_title(name)} (published)",
            dict(zip(facts_of(setting.dataset).corruptions, figure.errors, strict=False)) | {"mean": figure.mean},
            tuple(citations([figure]).values()),
        )
        for name, figure in setting.rows.items()
    ]
    zero_shot = "prompts" in comparison.marks
    notes = ["Each published row has its own paper's prompts, which may not be these."] if zero_shot else []
    return replace(comparison, cited=cited, notes=[*comparison.notes, *notes])


# On one corruption. `source` is deterministic, and `norm` varies with the order of the images.
TOLERANCES = {"source": 0.5, "norm": 1.0}
FEW = 4  # of the 15 corruptions


class Gap(NamedTuple):
    """Ours less the published error."""

    mean: float
    beyond_tolerance: dict[str, float]  # by corruption
    matches: bool


def gap(method: str, row: Row, figure: Figure) -> Gap:
    mean = float(row.means.mean()) - figure.mean
    beyond = {}
    if method in TOLERANCES and figure.errors:
        names = list(facts_of(row.first["dataset"]).corruptions)
        gaps = Comparison({}, {}, [row]).by_row(across="corruption").loc[0, names] - figure.errors
        beyond = {name: float(value) for name, value in gaps.items() if abs(value) > TOLERANCES[method]}
    return Gap(mean, beyond, abs(mean) <= figure.tolerance + 1e-9 and not beyond)


def _cause(source: Gap, norm: Gap, near_chance: bool) -> str:
    if near_chance:
        return "The model is at chance, so the labels or the order of its classes are wrong, or its weights untrained."
    if source.matches:
        return "Data and weights fit, and only batch statistics differ. Check the batch size and the order of images."
    if 0 < len(source.beyond_tolerance) <= FEW:
        return "The other corruptions match, so weights and preprocessing fit. The data files of these are at fault."
    if norm.matches:
        return "Batch statistics remove the gap, so suspect preprocessing: the input's mean and deviation."
    if len(source.beyond_tolerance) > FEW and len(set(np.sign(list(source.beyond_tolerance.values())))) == 1:
        return "Errors are all off in one direction: suspect the severity of the files, their resizing, or the weights."
    return "Both differ: suspect the weights, then the images and, in a model without BatchNorm, its normalisation."


def diagnose(rows: Mapping[str, Row], setting: Setting, classes: int) -> list[str]:
    """Nothing if they match. `rows` must have met the whole stream."""
    gaps = {method: gap(method, rows[method], setting.rows[method]) for method in setting.first}
    lines = []
    for method, found in gaps.items():
        if not found.matches:
            where = ", ".join(f"{name} {value:+.1f}" for name, value in found.beyond_tolerance.items())
            lines.append(f"{method} is {found.mean:+.2f} from the published mean{f' ({where})' if where else ''}.")
    near_chance = bool(100 - (rows["source"].first["mean_error"] or 0) < 150 / classes)
    if lines and "norm" not in gaps and not near_chance:
        return [*lines, "Suspect the data's files, any prompts and class names, or the weights."]
    return [*lines, _cause(gaps["source"], gaps.get("norm", gaps["source"]), near_chance)] if lines else []


REPRODUCED, DIFFERS, NOT_COMPARABLE, UNPUBLISHED = "reproduced", "differs", "not comparable", "not published"
IN_TOLERANCE = "in tolerance"  # but with a known departure of ours


def _is_whole(row: Row) -> bool:
    wanted = set(facts_of(row.first["dataset"]).corruptions)
    return not wanted or all({domain["name"] for domain in labelled(record)} == wanted for record in row.records)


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


def judge(name: str, setting: Setting, rows: Mapping[str, Row], changed_keys: Mapping[str, Sequence[str]]) -> Grid:
    """`rows` and `changed_keys`, the differences from the published config, are by method. Verdicts come last."""
    differences = {
        method: [*(line for record in row.records for line in departures(record, setting)), *changed_keys[method]]
        for method, row in rows.items()
    }
    rows = {method: setting.scored(row) for method, row in rows.items()}
    checked = all(method in rows and _is_whole(rows[method]) for method in setting.first)
    faults = diagnose(rows, setting, facts_of(setting.dataset).classes) if checked else []
    cells = []
    for method, row in rows.items():
        figure, errors = setting.rows.get(method), row.means
        comparable = not differences[method] and _is_whole(row)
        verdict = _verdict(method, row, figure, comparable, checked and not faults) if figure else UNPUBLISHED
        ours = [f"{errors.mean():.2f}", tables.deviation(errors), str(len(errors))]
        cells.append([method, *ours, *_published_cells(errors.mean(), figure), verdict])
    figures = {method: setting.rows[method] for method in rows if method in setting.rows}
    notes = [*filter(None, [setting.note]), *_once_each(differences), *faults]
    if faults or not checked:
        notes.append(f"No method passes until the whole stream gives the published {' and '.join(setting.first)}.")
    notes += [f"{method}: {figure.departure}." for method, figure in figures.items() if figure.departure]
    notes += [f"{source}: {text}" for source, text in citations(list(figures.values())).items()]
    header = ["method", "ours", "sd", "seeds", "published", "difference", "tolerance", "from", "verdict"]
    return Grid(f"{setting.heading} in %: ours and the literature's {name}", header, cells, notes)
