"""Compare finished runs and submissions: tables, statistics and plots."""

import re
from argparse import ArgumentParser, Namespace

from tta_plugins.catalogue import RULES
from tta_plugins.errors import unknown


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("dir", help="a folder of runs and submissions")
    add("--out", help="where to write")
    add("--baseline", metavar="NAME", help="the row to test the others against (default: source)")
    add("--combine", choices=RULES, type=str.lower, help="show every row under this rule, not its own")
    add("--rows", metavar="A,B", help="show only these methods, in this order")
    add("--columns", metavar="A,B", help="such as mean,ece,passes,time (default: corruptions,mean)")
    add("--rename", metavar="OLD=NEW", action="append", default=[], help="show a method under another name")
    add("--published", action="store_true", help="add the literature's rows to each table whose setting is theirs")
    add("--no-plots", action="store_true")


def _listed(text: str) -> list[str]:
    """A row's name may hold commas in brackets."""
    return [item.strip() for item in re.findall(r"(?:\([^)]*\)|[^,])+", text) if item.strip()]


def main(arguments: Namespace) -> None:
    from tta_plugins.protocols.scores import SCORES
    from tta_plugins.results import ablations, names, paper, tables
    from tta_plugins.results.collection import collect
    from tta_plugins.results.grid import printable
    from tta_plugins.results.grouping import compare
    from tta_plugins.results.published.citing import with_published_rows
    from tta_plugins.results.report import write_report
    from tta_plugins.utils.files import user_path

    runs, problems = collect(user_path(arguments.dir), submissions=True)
    comparisons = compare(runs, arguments.combine)
    names.rename(comparisons, arguments.rename)
    rows = _listed(arguments.rows or "")
    comparisons = paper.with_rows(comparisons, rows) if rows else comparisons
    comparisons = list(map(with_published_rows, comparisons)) if arguments.published else comparisons
    columns = paper.column_names(comparisons, _listed(arguments.columns or "") or paper.DEFAULT_COLUMNS)
    baseline = arguments.baseline or "source"
    if arguments.baseline and not any(tables.find_baseline(comparison, baseline) for comparison in comparisons):
        raise unknown("baseline", baseline, [row.name for comparison in comparisons for row in comparison.rows])
    sections = [(comparison, tables.tables(comparison, baseline)) for comparison in comparisons]
    for comparison, grids in sections if arguments.columns else ():
        if scores := [name for name in columns if name in SCORES and comparison.has_labels]:
            grids.append(tables.by_score(comparison, scores))
    shown = [grid for _, grids in sections for grid in grids]
    shown += [ablations.table(ablation, columns) for ablation in ablations.ablations(comparisons)]
    print(*(grid.to_text() for grid in shown), *map(printable, problems), sep="\n\n")
    if arguments.out:
        out = user_path(arguments.out)
        write_report(out, sections, problems, baseline, not arguments.no_plots, columns, rows)
        print(f"\nWrote report.md, report.tex, report.csv, report.html and tables/ in {out}")
