"""Tables as Markdown, CSV and HTML. Whatever a cell holds stays text."""

import base64
import csv
import io
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2

from tta_plugins.protocols.scores import SCORES
from tta_plugins.results import ablations, health, tables
from tta_plugins.results.comparison import Comparison
from tta_plugins.results.grid import Grid, printable
from tta_plugins.results.record import caveat
from tta_plugins.utils.files import spreadsheet_text


def markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", lambda match: "\\" + match[0], printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_table(grid: Grid) -> str:
    rule = [":--", *["--:"] * (len(grid.header) - 1)]
    lines = [list(map(markdown_text, grid.header)), rule, *grid.styled(markdown_text, "**%s**")]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown(grids: Sequence[Grid], problems: Sequence[str]) -> str:
    blocks = []
    for grid in grids:
        blocks += [f"### {markdown_text(grid.title)}", markdown_table(grid), " ".join(map(markdown_text, grid.notes))]
    blocks.append("\n".join(f"- {markdown_text(problem)}" for problem in problems))
    return "\n\n".join(block for block in blocks if block) + "\n"


def tidy_csv(comparisons: Sequence[Comparison]) -> str:
    """One line per table, row and corruption, and one for the row's mean, which holds the signs and scores."""
    text = io.StringIO()
    writer = csv.writer(text)
    columns = "table conditions name method combine uses corruption error sd seeds seconds peak_memory_mb parameters"
    signs = health.AVERAGED
    keys = list(dict.fromkeys(key for each in ablations.ablations(comparisons) for key in each.keys))
    writer.writerow([*columns.split(), *signs, "tuned", *SCORES, *keys])
    for number, comparison in enumerate(comparisons, 1):
        names, conditions = comparison.corruptions, f"{comparison.title}. {caveat(comparison.example)}".strip()
        for row in comparison.rows:
            words = (conditions, row.name, row.records[0]["method"], row.combine, tables.privileges(row))
            cost = [round(row.mean_of("seconds"), 2), round(row.mean_of("peak_memory_mb")), tables.parameters(row)]
            measured = health.means([domain for record in row.records for domain in record["domains"]])
            overall = ["" if value is None else round(value, 4) for value in measured.values()]
            start, tuned = [number, *map(spreadsheet_text, words)], row.tuning_note()
            scores = [round(found.mean(), 4) if len(found := row.scores(name)) else "" for name in SCORES]
            values = [ablations.settings(row).get(key, "") for key in keys]
            values = [spreadsheet_text(value) if isinstance(value, str) else value for value in values]
            if not comparison.has_labels:
                writer.writerow([*start, "mean", "", "", len(row.runs), *cost, *overall, tuned, *scores, *values])
                continue
            for name, errors in zip([*names, "mean"], [*row.by_corruption(names).T, row.mean_errors()], strict=True):
                sd = round(errors.std(ddof=1), 4) if len(errors) > 1 else ""
                figures = [round(errors.mean(), 4), sd, len(errors), *cost]
                blank = [*[""] * len(signs), tuned, *[""] * len(SCORES)]
                shown = [*overall, tuned, *scores] if name == "mean" else blank
                writer.writerow([*start, spreadsheet_text(name), *figures, *shown, *values])
    return text.getvalue()


def html(sections: Sequence[tuple[Sequence[Grid], Sequence[tuple[str, Path]]]], problems: Sequence[str]) -> str:
    """Each section is a comparison's tables, and its plots as captions and PNG files."""
    environment = jinja2.Environment(autoescape=True)
    environment.filters["inline"] = lambda path: base64.b64encode(path.read_bytes()).decode()
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return template.render(sections=sections, problems=problems)
