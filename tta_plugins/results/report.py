"""A report's files."""

import re
from collections.abc import Sequence
from pathlib import Path

from tta_plugins.results import ablations, formats, latex, paper, tables
from tta_plugins.results.ablations import Ablation
from tta_plugins.results.comparison import Comparison
from tta_plugins.results.grid import Grid
from tta_plugins.utils.files import write_text

Drawn = list[tuple[str, Path]]


def _plots(comparisons: list[Comparison], ablated: list[Ablation], baseline: str, folder: Path) -> list[Drawn]:
    from tta_plugins.results.plots.ablation import ablation_plots
    from tta_plugins.results.plots.canvas import save
    from tta_plugins.results.plots.comparison import comparison_plots

    drawn = []
    for number, each in enumerate(comparisons, 1):
        plots = comparison_plots(each, tables.find_baseline(each, baseline)) if each.has_labels else ()
        drawn.append(save(plots, each, folder / f"table{number}"))
    for number, ablation in enumerate(ablated, 1):
        drawn.append(save(ablation_plots(ablation), ablation.comparison, folder / f"ablation{number}"))
    return drawn


def _label(comparison: Comparison, keys: Sequence[str] = ()) -> str:
    """It names what the table is about, so that the tables of several reports can go into one paper."""
    methods = {row.records[0]["method"] for row in comparison.rows}
    varied = keys or (ablations.varying_keys(comparison.rows) if len(methods) == 1 else ())
    words = ["ablation"] * bool(keys) + [comparison.facts["data set"], comparison.facts["setting"]]
    words += [name for name in ("time limit", "unknown classes") if comparison.facts[name]]
    words += [*sorted(methods), *(key.rpartition(".")[2] for key in varied)] if varied else []
    return re.sub(r"[^a-z0-9]+", "-", " ".join(words).lower())


def _write_fragments(folder: Path, stem: str, labels: list[str], grids: list[Grid]) -> None:
    for number, (label, grid) in enumerate(zip(labels, grids, strict=True), 1):
        own = f"{label}-{number}" if labels.count(label) > 1 else label
        write_text(folder / f"{stem}{number}.tex", latex.HEADER + latex.table(grid, own))


def _remove_fragments(folder: Path) -> None:
    """Or a paper would go on showing a table that this report no longer has."""
    for path in folder.glob("*.tex"):
        is_named_as_ours = re.fullmatch(r"(table|ablation)\d+|summary", path.stem)
        if is_named_as_ours and path.read_bytes().startswith(latex.HEADER.encode()):
            path.unlink()


def write_report(
    out: Path,
    sections: Sequence[tuple[Comparison, list[Grid]]],
    problems: list[str],
    baseline: str,
    plots: bool,
    columns: Sequence[str] = paper.DEFAULT_COLUMNS,
    rows: Sequence[str] = (),
) -> None:
    comparisons = [comparison for comparison, _ in sections]
    printed = [paper.comparison_table(comparison, columns) for comparison in comparisons]
    ablated = ablations.ablations(comparisons)
    by_key = [ablations.table(ablation, columns) for ablation in ablated]
    overview = [summary] if (summary := paper.summary_table(comparisons, rows)) else []

    _remove_fragments(out / "tables")
    _write_fragments(out / "tables", "table", list(map(_label, comparisons)), printed)
    _write_fragments(out / "tables", "ablation", [_label(each.comparison, each.keys) for each in ablated], by_key)
    if summary:
        write_text(out / "tables/summary.tex", latex.HEADER + latex.table(summary, "summary"))
    in_full = [grid for first, (_, grids) in zip(printed, sections, strict=True) for grid in (first, *grids[1:])]
    write_text(out / "report.tex", latex.document(overview + in_full + by_key, problems))
    parts = [*(grids for _, grids in sections), *([grid] for grid in by_key)]
    write_text(out / "report.md", formats.markdown([grid for grids in parts for grid in grids] + overview, problems))
    write_text(out / "report.csv", formats.tidy_csv(comparisons))
    drawn = _plots(comparisons, ablated, baseline, out / "plots") if plots else [[] for _ in parts]
    illustrated = list(zip(parts, drawn, strict=True))
    write_text(out / "report.html", formats.html([(overview, []), *illustrated] if summary else illustrated, problems))
