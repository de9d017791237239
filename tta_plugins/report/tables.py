"""The tables of a comparison. Each is a choice of columns, for the terminal and the web or for print."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tta_plugins.data.registry import facts_of
from tta_plugins.leaderboard import tracks
from tta_plugins.metrics.scores import SCORES
from tta_plugins.names import CORRUPTIONS, EXTRA_CORRUPTIONS
from tta_plugins.records.record import caveat, method_notes
from tta_plugins.report import statistics, summary
from tta_plugins.report.comparison import Comparison, Row, grouped, labelled
from tta_plugins.report.formats import Grid
from tta_plugins.tasks.registry import task_of_record

DEFAULT_COLUMNS = ("corruptions", "mean")
_MOST_STEPS = 10  # rounds, or parts of a drift, in a table
SHORT_NAMES = {
    "gaussian_noise": "Gauss.", "shot_noise": "Shot", "impulse_noise": "Imp.", "defocus_blur": "Defoc.",
    "glass_blur": "Glass", "motion_blur": "Motion", "zoom_blur": "Zoom", "brightness": "Bright.", "contrast": "Contr.",
    "elastic_transform": "Elastic", "pixelate": "Pixel.", "jpeg_compression": "JPEG", "speckle_noise": "Speckle",
    "gaussian_blur": "G. blur",
}  # fmt: skip


class Column(NamedTuple):
    heading: str
    cells: list[str]
    ranked: Sequence[float] = ()  # the values among which the lowest is bold
    shows: str = ""  # a corruption, or "mean", if a cited row can have it
    latex: Mapping[str, str] = {}


def domain_name(name: str) -> str:
    words = name.replace("_", " ").replace("jpeg compression", "JPEG")
    return words[:1].upper() + words[1:]


def in_words(text: str) -> str:
    return text.replace("reset_each_shift", "episodic").replace("mixed_domains", "mixed").replace("_", ", ")


def deviation(values: np.ndarray) -> str:
    """The sample standard deviation, which one seed does not have."""
    return f"{values.std(ddof=1):.2f}" if len(values) > 1 else "-"


def mean_and_sd(row: Row) -> str:
    return f"{row.means.mean():.2f}" + (f" ± {deviation(row.means)}" if len(row.means) > 1 else "")


def privileges(row: Row) -> str:
    record = row.first
    marks = {
        "source data": record["used_source_data"],
        "source labels": record.get("used_source_labels"),
        "labels": record["labels_used"],
        "tuning": "tuning" in record and not record["tuning"]["on_test_data"],
        "tuning on test data": record.get("tuning", {}).get("on_test_data"),
        f"encoder {record['hyperparameters'].get('MODEL.ENCODER')}": record["hyperparameters"].get("MODEL.ENCODER"),
        "added views": record["hyperparameters"].get("MODEL.ADD_VIEWS"),
        "reset each batch": record["hyperparameters"].get("MODEL.EPISODIC"),
        record["precision"]: record["precision"] != "float32",
    }
    return ", ".join(name for name, applies in marks.items() if applies)


def parameters(row: Row) -> int:
    return sum(member["parameters"] for member in row.first["members"])


_OF_ROWS: dict[str, tuple[str, Callable[[Row], str]]] = {
    "sd": ("sd", lambda row: deviation(row.means)),
    "seeds": ("Seeds", lambda row: str(len(row.runs))),
    "combine": ("Combine", lambda row: row.combine),
    "parameters": ("Parameters", lambda row: f"{parameters(row):,}"),
    "trained": ("Trained", lambda row: f"{row.first['trained_parameters']:,}"),
    "uses": ("Uses", privileges),
}
_COSTS = {"time": ("Time (s)", "seconds"), "memory": ("Memory (MB)", "peak_memory_mb")}
COLUMNS = (*DEFAULT_COLUMNS, "members", *_OF_ROWS, *_COSTS, *SCORES)


def _figures(heading: str, values: pd.Series, digits: int, sign: int = 0, shows: str = "") -> Column:
    cells = ["–" if np.isnan(value) else f"{value:.{digits}f}" for value in values]
    return Column(heading, cells, list(sign * values) if sign else (), shows)


def _first_words(names: Sequence[str]) -> list[str]:
    """Of the standard corruptions, which readers know by them. A user's own names stay whole."""
    words = [name.partition("_")[0] if name in (*CORRUPTIONS, *EXTRA_CORRUPTIONS) else name for name in names]
    return words if len(set(words)) == len(names) else list(names)


def _some(items: Sequence[Any]) -> list[Any]:
    """As many as fit a page: the first, the last, and others at even steps."""
    step = -(-len(items) // _MOST_STEPS)
    return list(dict.fromkeys([items[0], *items[step - 1 :: step], items[-1]]))


def columns_of(comparison: Comparison, name: str, in_print: bool = False) -> list[Column]:
    rows, sign = comparison.rows, comparison.metric.sign
    if name == "mean":
        column = _figures("Mean" if in_print else "mean", comparison.by_row(), 2, sign, "mean")
        return [column._replace(cells=list(map(mean_and_sd, rows))) if in_print else column]
    if name == "members":
        members = [member.partition(":")[2] if in_print else member for member in comparison.facts["members"]]
        return [_figures(each, comparison.by_row(f"member {n}"), 2 - in_print, sign) for n, each in enumerate(members)]
    if name in SCORES:
        values, sign = comparison.by_row(name), -1 if SCORES[name].higher_is_better else 1
        return [_figures(SCORES[name].heading, values, 2, sign * (in_print and values.round(2).nunique() > 1))]
    if name in _OF_ROWS or name in _COSTS:
        heading = (_OF_ROWS.get(name) or _COSTS[name])[0]
        heading = heading if in_print else heading[0].lower() + heading[1:]
        if name in _COSTS:
            return [_figures(heading, comparison.by_row(_COSTS[name][1]), 0)]
        return [Column(heading, list(map(_OF_ROWS[name][1], rows)))]
    table, names = comparison.by_row(across="corruption"), comparison.corruptions
    names = _some(names) if name == "corruptions" and comparison.drift else names
    headings = [SHORT_NAMES.get(each, domain_name(each)) for each in names] if in_print else _first_words(names)
    shown = [pair for pair in zip(headings, names, strict=True) if name in (pair[1], "corruptions")]
    return [_figures(heading, table[each], 1, sign, each) for heading, each in shown]


def as_grid(title: str, labels: Column, columns: Sequence[Column], notes: Sequence[str] = ()) -> Grid:
    lowest = [np.fmin.reduce(column.ranked, initial=np.inf) for column in columns]
    bold = {
        (row, place)
        for place, (column, least) in enumerate(zip(columns, lowest, strict=True), 1)
        for row, value in enumerate(column.ranked)
        if len(labels.cells) > 1 and value <= least + 1e-9
    }
    cells = [list(line) for line in zip(*(column.cells for column in (labels, *columns)), strict=True)]
    header = [column.heading for column in (labels, *columns)]
    return Grid(title, header, cells, list(filter(None, notes)), bold, dict(labels.latex))


def table(
    comparison: Comparison, title: str, names: Sequence[str], notes: Sequence[str] = (), in_print: bool = False
) -> Grid:
    """With the comparison's cited rows, if it shows the corruptions or the mean and has notes to name their source."""
    columns = [column for name in names for column in columns_of(comparison, name, in_print)]
    columns = [column for column in columns if any(column.cells) or not in_print]
    grid = as_grid(title, labels_of(comparison, in_print), columns, notes)
    if comparison.cited and notes:
        for row in comparison.cited:
            cells = [f"{row.errors[each.shows]:.1f}" if each.shows in row.errors else "" for each in columns]
            grid.rows.append([row.name, *cells])
        citations = "; ".join(dict.fromkeys(citation for row in comparison.cited for citation in row.citations))
        grid.notes.append(f"Published rows are copied from {citations}.")
    return grid


def labels_of(comparison: Comparison, in_print: bool) -> Column:
    cells = [row.title if in_print else row.name for row in comparison.rows]
    return Column("Method" if in_print else "method", cells, latex=latex_names(comparison.rows))


def latex_names(rows: Sequence[Row]) -> dict[str, str]:
    return {name: row.latex for row in rows if row.latex for name in (row.method_name, row.method_title)}


def members_note(comparison: Comparison) -> str:
    return f"Members: {', '.join(comparison.facts['members'])}."


def _notes(comparison: Comparison) -> list[str]:
    devices = sorted({record["device"] for row in comparison.rows for record in row.records})
    notes = [caveat(comparison.example), members_note(comparison), f"Time and memory on {' and on '.join(devices)}."]
    for row in comparison.rows:
        own = (*method_notes(row.first), row.seed_note(), row.tuning_note())
        notes += [f"{row.name}: {note}" for note in own if note]
        if row.runs[0].track and (found := tracks.departures(row.records, row.runs[0].track)):
            notes.append(f"{row.name} departs from {row.runs[0].track}. {'; '.join(found)}.")
    return notes + comparison.notes


def _once_each(rows: Sequence[Row], notes: Sequence[str]) -> list[str]:
    """Each note after the rows that it is about. A method stands for its rows if they all have that note."""
    of_method = defaultdict(set)
    for row, note in zip(rows, notes, strict=True):
        of_method[row.method_title].add(note)
    about: dict[str, dict[str, None]] = {}
    for row, note in zip(rows, notes, strict=True):
        about.setdefault(note, {})[row.method_title if len(of_method[row.method_title]) == 1 else row.title] = None
    are_all = len(about) == 1 and len(*about.values()) > 2
    return [f"{'All rows' if are_all else ', '.join(labels)}: {note}" for note, labels in about.items() if note]


def fine_print(rows: Sequence[Row]) -> list[str]:
    least, most = (extreme(len(row.runs) for row in rows) for extreme in (min, max))
    seeds = "One seed." if most == 1 else f"Mean ± sd over {most if least == most else f'{least} to {most}'} seeds."
    uses = [f"uses {text}." if text not in ("", "tuning") else "" for text in map(privileges, rows)]
    same_order = ["every seed met the same images in the same order." if row.seed_note() else "" for row in rows]
    tuned = [row.tuning_note() for row in rows]
    notes = [note for each in (uses, tuned, same_order) for note in _once_each(rows, each)]
    return [seeds, *notes, *dict.fromkeys(caveat(row.first) for row in rows)]


def main_table(comparison: Comparison) -> Grid:
    if not comparison.has_labels:
        return label_free(comparison)
    names = [*DEFAULT_COLUMNS, "sd", *comparison.shown_scores]
    names += ["seeds", "combine", "time", "memory", "parameters", "uses"]
    return table(comparison, f"{comparison.metric.heading} in %: {comparison.title}", names, _notes(comparison))


def printed_table(comparison: Comparison, names: Sequence[str] = DEFAULT_COLUMNS) -> Grid:
    if not comparison.has_labels:
        return label_free(comparison, in_print=True)
    if len(comparison.corruptions) == 1 and "mean" in names:  # its one domain would repeat the mean
        names = [name for name in names if name != "corruptions"]
    if tuple(names) in (DEFAULT_COLUMNS, ("mean",)):
        names = [*names, *comparison.shown_scores]
    title = f"{comparison.metric.heading} (%) on {in_words(comparison.title)}"
    return table(comparison, title, names, [members_note(comparison), *fine_print(comparison.rows)], in_print=True)


def label_free(comparison: Comparison, in_print: bool = False) -> Grid:
    domains = [[domain for record in row.records for domain in record["domains"]] for row in comparison.rows]
    cells = map(summary.cells, domains)
    columns = [Column(heading, list(each)) for heading, *each in zip(summary.HEADER, *cells, strict=True)]
    columns += [column for name in ("seeds", "time") for column in columns_of(comparison, name)]
    title, notes = ("", []) if comparison.has_labels else (f": {comparison.title}", _notes(comparison))
    return as_grid(f"Label-free metrics{title}", labels_of(comparison, in_print), columns, [summary.NOTE, *notes])


def _interval(low: float, high: float) -> str:
    return f"{low:+.2f} to {high:+.2f}"


def _on_common_seeds(comparison: Comparison, baseline: int) -> dict[int, list[np.ndarray]]:
    """For each other row, its values and the baseline's. At one seed, both have met the same stream."""
    values = comparison.by_run(across="corruption")
    others = {number: values.loc[number] for number in range(len(comparison.rows)) if number != baseline}
    return {n: [each.to_numpy() for each in own.align(values.loc[baseline], "inner")] for n, own in others.items()}


def against(comparison: Comparison, baseline: int) -> Grid:
    pairs, cells = _on_common_seeds(comparison, baseline), []
    unpaired = statistics.Bootstrap(len(comparison.corruptions))
    for number, (ours, theirs) in pairs.items():
        figures = ["-"] * 5
        if ours.size:
            figures[0] = f"{ours.mean() - theirs.mean():+.2f}"
        if ours.size > 1:
            figures[1] = _interval(*statistics.paired_bootstrap(ours - theirs))
            figures[4] = _interval(*statistics.interval(unpaired.means(ours) - unpaired.means(theirs, True)))
        if ours.size and (test := statistics.paired_test(ours, theirs)):
            figures[2:4] = _interval(*test[:2]), f"{test[2]:.2g}"
        cells.append([comparison.rows[number].name, str(len(ours)), *figures])
    header = ["method", "seeds", "difference", "95% paired bootstrap", "95% t interval", "p", "paper's bootstrap"]
    notes = [
        "On the seeds that both have, and uncorrected for the number of rows. The paired bootstrap draws seeds and "
        "corruptions, the t-test is over corruptions, and the CLESP paper's bootstrap draws each method's runs apart."
    ]
    if any(len(ours) == 1 for ours, _ in pairs.values()):
        notes.append(
            "With one seed, an interval leaves out the variation between seeds: it is of the corruptions alone."
        )
    title = f"{comparison.metric.heading} minus that of {comparison.rows[baseline].name}, in points"
    return Grid(title, header, cells, notes, latex=latex_names(comparison.rows))


def mark_significant(grid: Grid, comparison: Comparison, baseline: int) -> None:
    if (place := next((n for n, heading in enumerate(grid.header) if heading.lower() == "mean"), None)) is None:
        return
    for number, (ours, theirs) in _on_common_seeds(comparison, baseline).items():
        if ours.size > 1 and np.prod(np.round(statistics.paired_bootstrap(ours - theirs), 9)) > 0:
            grid.rows[number][place] += "†"
    name = grid.rows[baseline][0]
    grid.notes.append(f"† The 95% paired bootstrap interval of the difference from {name} excludes 0.")


def _across(comparison: Comparison, title: str, values: pd.DataFrame, sign: int) -> Grid:
    columns = [_figures(str(heading), column, 1, sign) for heading, column in values.items()]
    return as_grid(title, labels_of(comparison, in_print=True), columns)


def forgetting(comparison: Comparison) -> Grid:
    clean = comparison.by_row("clean", "position")
    values = pd.concat([clean.iloc[:, 0], clean.max(axis=1), clean.iloc[:, -1]], axis=1)
    values.columns = ["After the first domain", "At worst", "At the end"]
    return _across(comparison, "Forgetting: error (%) on clean images", values, 1)


def by_class(comparison: Comparison) -> Grid | None:
    """None unless the task has a score for each class."""
    task, means, score = task_of_record(comparison.example), [], ""
    for row in comparison.rows:
        domains = [domain for record in row.records for domain in labelled(record)]
        found = list(filter(None, (task.by_class(domain, row.combine) for domain in domains)))
        if not found:
            return None
        score, names = found[0][0], list(map(domain_name, row.first["class_names"]))
        means.append(pd.DataFrame([values for _, values in found], columns=names, dtype=float).mean())
    title = f"{score} (%) by class, averaged over the domains"
    return _across(comparison, title, pd.DataFrame(means), task.metric.sign)


def offline_gains(comparison: Comparison) -> Grid:
    names, cells = comparison.corruptions, []
    bootstrap = statistics.Bootstrap(len(names))
    kinds = ("ensemble", "mean member", "ensemble, best epoch")
    tables = {of: comparison.by_run(of, "corruption")[names] for of in kinds}
    for (number, row), of in itertools.product(enumerate(comparison.rows), tables):
        gains = tables[of].loc[number].to_numpy()
        limits = _interval(*statistics.interval(bootstrap.means(gains))) if gains.size > 1 else "-"
        cells.append([f"{row.name}: {of}", *(f"{gain:+.1f}" for gain in gains.mean(0)), f"{gains.mean():+.2f}", limits])
    note = "The best epoch is chosen with evaluation labels, as in IEL's tables, and under the run's own rule."
    header = ["gain of", *_first_words(names), "mean", "95% bootstrap"]
    return Grid("Accuracy gained on the evaluation split, in points", header, cells, [note])


def further_tables(comparison: Comparison, baseline: int | None, scores: Sequence[str]) -> dict[str, Grid]:
    """Those that follow the main table, by the names of their files."""
    grids, metric = dict[str, Grid](), comparison.metric
    if not comparison.has_labels:
        return grids
    if len(comparison.facts["members"]) > 1:
        title = f"Mean {metric.word} in %, of the ensemble and of each member"
        grids["members"] = table(comparison, title, ["mean", "members", "sd", "seeds", "time", "trained", "uses"])
    if baseline is not None and len(comparison.rows) > 1:
        grids["test"] = against(comparison, baseline)
    if comparison.frame["round"].max() > 1:
        by_round = comparison.by_row(across="round")
        values = by_round[_some(list(by_round))].add_prefix("Round ").assign(Mean=comparison.by_row())
        grids["rounds"] = _across(comparison, f"Mean {metric.word} (%) by round", values, metric.sign)
    if comparison.frame["clean"].notna().any():
        grids["forgetting"] = forgetting(comparison)
    if classes := by_class(comparison):
        grids["classes"] = classes
    if comparison.facts["setting"] == "offline":
        grids["gains"] = offline_gains(comparison)
    if any("health" in row.first["domains"][0] for row in comparison.rows):
        grids["health"] = label_free(comparison)
    return grids | ({"scores": table(comparison, "Further scores", ["mean", *scores])} if scores else {})


def _level_and_speed(comparison: Comparison) -> tuple[str, str]:
    return (drift["level"], f"speed {drift['speed']}") if (drift := comparison.drift) else ("", "")


def _scores_of_levels(comparisons: Sequence[Comparison], columns: Sequence[Column]) -> Iterator[Column]:
    """CCC's score for a level is the mean over its speeds."""

    def all_but_speed(pair: tuple[Comparison, Column]) -> Any:
        design = pair[0].example["stream"]["design"]
        return [
            pair[0].facts | {"stream": design | {"drift": pair[0].drift | {"speed": 0}}},
            pair[0].marks.get("images"),
        ]

    drifting = [pair for pair in zip(comparisons, columns, strict=True) if pair[0].drift]
    for pairs in grouped(drifting, all_but_speed):
        if len({each.drift["speed"] for each, _ in pairs}) == len(pairs) > 1:
            means = pd.Series(np.mean([column.ranked for _, column in pairs], axis=0))
            yield _figures(f"{pairs[0][0].drift['level']}, mean of {len(pairs)} speeds", means, 2, sign=1)


def _headings(comparisons: Sequence[Comparison]) -> list[str]:
    """By what differs between them, and by number where that is not enough."""
    facts = [
        (facts_of(each.facts["data set"]).title, in_words(each.facts["setting"]), *_level_and_speed(each))
        for each in comparisons
    ]
    differing = [place for place in range(4) if len({pair[place] for pair in facts}) > 1]
    words = [", ".join(filter(None, (pair[place] for place in differing))) for pair in facts]
    return [f"{text} ({n})".strip() if words.count(text) > 1 else text for n, text in enumerate(words, 1)]


def side_by_side(comparisons: Sequence[Comparison], order: Sequence[str] = ()) -> Grid | None:
    """None unless two or more have labels. `order` holds names of rows."""
    comparisons = [comparison for comparison in comparisons if comparison.has_labels]
    if len(comparisons) < 2:
        return None
    every_row = [row for comparison in comparisons for row in comparison.rows]
    ordered = [row for name in order for row in every_row if row.answers_to(name)]
    labels, columns, notes = list(dict.fromkeys(row.title for row in ordered + every_row)), [], []
    for heading, comparison in zip(_headings(comparisons), comparisons, strict=True):
        rows = {row.title: row for row in comparison.rows}
        ranked = [comparison.metric.sign * rows[label].means.mean() if label in rows else np.nan for label in labels]
        cells = [mean_and_sd(rows[label]) if label in rows else "–" for label in labels]
        columns.append(Column(heading, cells, ranked))
        described = in_words(comparison.title).removeprefix(f"{heading}, ")
        notes.append(f"{heading}: {described}; {', '.join(comparison.facts['members'])}.")
    columns += list(_scores_of_levels(comparisons, columns))
    words = " or ".join(dict.fromkeys(comparison.metric.word for comparison in comparisons))
    methods = Column("Method", labels, latex=latex_names(every_row))
    return as_grid(f"Mean {words} (%)", methods, columns, [*fine_print(every_row), *notes])
