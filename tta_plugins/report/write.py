"""A report: its tables as text, and its files."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from string import ascii_lowercase

import pandas as pd

from tta_plugins.errors import choose, unknown
from tta_plugins.metrics.scores import SCORES
from tta_plugins.records.record import caveat
from tta_plugins.report import ablations, formats, tables
from tta_plugins.report.comparison import AVERAGED, Comparison
from tta_plugins.report.formats import Grid
from tta_plugins.utils.files import spreadsheet_text, write_text


def _label(comparison: Comparison, keys: Sequence[str] = ()) -> str:
    """It names what the table is about, so that the tables of several reports can go into one paper."""
    methods = {row.first["method"] for row in comparison.rows}
    varied = keys or (ablations.varying_keys(comparison.rows) if len(methods) == 1 else ())
    words = ["ablation"] * bool(keys) + [comparison.facts["data set"], comparison.facts["setting"]]
    words += [name for name in ("time limit", "unknown classes") if comparison.facts[name]]
    words += [*sorted(methods), *(key.rpartition(".")[2] for key in varied)] if varied else []
    return re.sub(r"[^a-z0-9]+", "-", " ".join(words).lower())


def _write_fragments(folder: Path, fragments: dict[str, tuple[str, Grid]]) -> None:
    """Each is a label and a table, by the stem of its file."""
    for path in folder.glob("*.tex"):  # or a paper would go on showing a table that this report no longer has
        if re.fullmatch(r"[a-z]+\d+|summary", path.stem) and path.read_bytes().startswith(formats.HEADER.encode()):
            path.unlink()
    uses = Counter(label for label, _ in fragments.values())
    for stem, (label, grid) in fragments.items():
        own = f"{label}-{stem.lstrip(ascii_lowercase)}" if uses[label] > 1 else label
        write_text(folder / f"{stem}.tex", formats.HEADER + formats.latex_table(grid, own))


def _csv_lines(comparison: Comparison, keys: Sequence[str]) -> pd.DataFrame:
    """One per row and corruption, and one for the row's mean, which holds the label-free metrics and the scores."""
    rows, metric = comparison.rows, comparison.metric.name
    of_runs = comparison.by_run(across="corruption")[comparison.corruptions].assign(mean=comparison.by_run())
    seeds = of_runs.groupby("row")
    lines = pd.DataFrame({metric: seeds.mean().stack(future_stack=True), "sd": seeds.std().stack(future_stack=True)})
    lines = lines.round(4).reset_index()
    before = pd.DataFrame(
        {
            "conditions": f"{comparison.title}. {caveat(comparison.example)}".strip(),
            "name": [row.name for row in rows],
            "method": [row.first["method"] for row in rows],
            "combine": [row.combine for row in rows],
            "uses": list(map(tables.privileges, rows)),
        }
    )
    after = pd.DataFrame({"seeds": [len(row.runs) for row in rows], "seconds": comparison.by_row("seconds").round(2)})
    after["peak_memory_mb"] = comparison.by_row("peak_memory_mb").round().astype(int)
    after["parameters"] = list(map(tables.parameters, rows))
    after[list(AVERAGED)] = pd.DataFrame({name: comparison.by_row(name).round(4) for name in AVERAGED})
    after["tuned"] = [row.tuning_note() for row in rows]
    after[list(SCORES)] = pd.DataFrame({name: comparison.by_row(name).round(4) for name in SCORES})
    for key in keys:
        after[key] = pd.Series([ablations.settings(row).get(key) for row in rows], dtype=object)
    lines = before.merge(lines.join(after, on="row"), left_index=True, right_on="row").drop(columns="row")
    lines.loc[lines["corruption"] != "mean", [*AVERAGED, *SCORES]] = None
    return lines


class Report:
    def __init__(self, comparisons: list[Comparison], baseline: str | None, columns: Sequence[str]) -> None:
        """`baseline` and `columns` are as the user typed them. Differences from a named baseline are marked."""
        known = dict.fromkeys([*tables.COLUMNS, *(name for each in comparisons for name in each.corruptions)])
        columns = [choose("column", name, known) for name in columns or tables.DEFAULT_COLUMNS]
        self.comparisons, self.baselines = comparisons, [each.find(baseline or "source") for each in comparisons]
        if baseline and set(self.baselines) == {None}:
            raise unknown("baseline", baseline, [row.name for comparison in comparisons for row in comparison.rows])
        self.sections: list[list[Grid]] = []  # for the terminal and the web
        self.fragments: dict[str, tuple[str, Grid]] = {}  # for print: a label and a table, by the stem of its file
        for number, (each, place) in enumerate(zip(comparisons, self.baselines, strict=True), 1):
            main, printed = tables.main_table(each), tables.printed_table(each, columns)
            if baseline and place is not None:
                tables.mark_significant(main, each, place)
                tables.mark_significant(printed, each, place)
            further, label = tables.further_tables(each, place, [x for x in columns if x in SCORES]), _label(each)
            self.sections.append([main, *further.values()])
            self.fragments[f"table{number}"] = label, printed
            self.fragments |= {f"{name}{number}": (f"{name}-{label}", grid) for name, grid in further.items()}
        self.ablations = ablations.ablations(comparisons)
        for number, ablation in enumerate(self.ablations, 1):
            self.sections.append([grid := ablations.table(ablation, columns)])
            self.fragments[f"ablation{number}"] = _label(ablation.comparison, ablation.keys), grid

    def text(self, problems: Sequence[str]) -> str:
        grids = [grid.to_text() for section in self.sections for grid in section]
        return "\n\n".join([*grids, *map(formats.printable, problems)])

    def _csv(self) -> str:
        keys = list(dict.fromkeys(key for ablation in self.ablations for key in ablation.keys))
        parts = {number: _csv_lines(each, keys) for number, each in enumerate(self.comparisons, 1)}
        lines = pd.concat(parts, names=["table"]).reset_index("table")
        return lines.map(lambda cell: spreadsheet_text(cell) if isinstance(cell, str) else cell).to_csv(index=False)

    def _plots(self, folder: Path) -> list[list[tuple[str, Path]]]:
        from tta_plugins.report.figures import save
        from tta_plugins.report.plots import ablation_plots, comparison_plots

        drawn = []
        for number, (each, baseline) in enumerate(zip(self.comparisons, self.baselines, strict=True), 1):
            drawn.append(save(comparison_plots(each, baseline), each, folder / f"table{number}"))
        for number, ablation in enumerate(self.ablations, 1):
            drawn.append(save(ablation_plots(ablation), ablation.comparison, folder / f"ablation{number}"))
        return drawn

    def write(self, out: Path, problems: Sequence[str], order: Sequence[str], plots: bool) -> None:
        """`order` holds names of rows."""
        overview = [summary] if (summary := tables.side_by_side(self.comparisons, order)) else []
        fragments = ({"summary": ("summary", summary)} if summary else {}) | self.fragments
        _write_fragments(out / "tables", fragments)
        write_text(out / "report.tex", formats.latex_document([grid for _, grid in fragments.values()], problems))
        grids = [grid for section in self.sections for grid in section]
        write_text(out / "report.md", formats.markdown(grids + overview, problems))
        write_text(out / "report.csv", self._csv())
        drawn = self._plots(out / "plots") if plots else [[] for _ in self.sections]
        sections = [*([(overview, [])] if overview else []), *zip(self.sections, drawn, strict=True)]
        write_text(out / "report.html", formats.html(sections, problems))
