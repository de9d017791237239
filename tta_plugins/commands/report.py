"""Compare finished runs and submissions."""

from argparse import Namespace
from pathlib import Path

from tta_plugins.errors import unknown
from tta_plugins.files import user_path, write_text
from tta_plugins.results import formats, tables
from tta_plugins.results.collection import collect
from tta_plugins.results.comparison import Comparison, compare
from tta_plugins.results.grid import printable


def _plots(comparison: Comparison, baseline: str, stem: Path) -> list[tuple[str, Path]]:
    from tta_plugins.results.plots import draw  # matplotlib is slow to import

    return draw(comparison, tables.find_baseline(comparison, baseline), stem)


def main(arguments: Namespace) -> None:
    runs, problems = collect(user_path(arguments.dir), submissions=True)
    comparisons = compare(runs, arguments.combine)
    baseline = arguments.baseline or "source"
    if arguments.baseline and not any(tables.find_baseline(comparison, baseline) for comparison in comparisons):
        raise unknown("baseline", baseline, [row.name for comparison in comparisons for row in comparison.rows])
    sections = [tables.tables(comparison, baseline) for comparison in comparisons]
    grids = [grid for section in sections for grid in section]
    print(*(grid.to_text() for grid in grids), *map(printable, problems), sep="\n\n")
    if arguments.out:
        out = user_path(arguments.out)
        write_text(out / "report.md", formats.markdown(grids, problems))
        write_text(out / "report.tex", formats.latex(grids, problems))
        write_text(out / "report.csv", formats.tidy_csv(comparisons))
        plots = [
            [] if arguments.no_plots else _plots(comparison, baseline, out / "plots" / f"table{number}")
            for number, comparison in enumerate(comparisons, 1)
        ]
        write_text(out / "report.html", formats.html(list(zip(sections, plots, strict=True)), problems))
        print(f"\nWrote report.md, report.tex, report.csv and report.html in {out}")
