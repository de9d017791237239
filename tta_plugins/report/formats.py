"""A table of text cells, as plain text, Markdown, LaTeX and HTML. Whatever a cell holds stays text."""

import base64
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import jinja2


def printable(text: str) -> str:
    """One line, with nothing that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


@dataclass
class Grid:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    bold: set[tuple[int, int]] = field(default_factory=set)  # row and column
    latex: dict[str, str] = field(default_factory=dict)  # markup that a user gave for a name in the first column

    def styled(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        """`bold` holds a %s."""
        return [
            [bold % escape(cell) if (number, column) in self.bold else escape(cell) for column, cell in enumerate(row)]
            for number, row in enumerate(self.rows)
        ]

    def to_text(self) -> str:
        lines = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        for row, column in self.bold:
            lines[row + 1][column] = "*" + lines[row + 1][column]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        body = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in lines]
        return "\n".join([printable(self.title), *body, *map(printable, self.notes)])


HEADER = "% Written by `tta-benchmark report`. Needs \\usepackage{booktabs,graphicx}.\n"
_ESCAPES = {character: "\\" + character for character in "&%$#_{}"}
_ESCAPES |= {character: f"{{{character}}}" for character in "[]*`"}
_ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "–": r"\textendash{}", "†": r"$^\dagger$"}
_PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[margin=20mm]{geometry}
\usepackage{amsmath,booktabs,graphicx}
\begin{document}
"""
_CHARACTERS_IN_A_COLUMN = 60  # of a two-column page; a wider table spans both


def _text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(_ESCAPES.get(character, character) for character in printable(text)))


def _without_empty_columns(grid: Grid) -> list[list[str]]:
    rows = [list(map(_text, grid.header)), *grid.styled(_text, r"\textbf{%s}")]
    for row, (label, *_) in zip(rows[1:], grid.rows, strict=True):
        for name in (name for name in grid.latex if f"{label} (".startswith(f"{name} (")):
            row[0] = grid.latex[name] + _text(label.removeprefix(name))
    filled = [place for place in range(len(grid.header)) if any(row[place] not in ("", "-") for row in grid.rows)]
    return [[row[place] for place in sorted({0, *filled})] for row in rows]


def latex_table(grid: Grid, label: str = "", spanning: bool = True) -> str:
    """It shrinks to the width of the text if it must."""
    header, *body = _without_empty_columns(grid)
    width = sum(max(map(len, column)) + 2 for column in zip(grid.header, *grid.rows, strict=True))
    kind = "table*" if spanning and width > _CHARACTERS_IN_A_COLUMN else "table"
    lines = [
        rf"\begin{{{kind}}}[{'tp' if spanning else '!ht'}]\centering",
        rf"\caption{{{_text(' '.join([grid.title + '.', *grid.notes]))}}}",
        *([rf"\label{{tab:{label}}}"] if label else []),
        r"\smallskip\small\setlength{\tabcolsep}{4pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{@{{}}l{'r' * (len(header) - 1)}@{{}}}}",
        *(r"\toprule", " & ".join(header) + r" \\", r"\midrule", *(" & ".join(row) + r" \\" for row in body)),
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"


def latex_document(grids: Sequence[Grid], problems: Sequence[str]) -> str:
    tables = [latex_table(grid, spanning=False) for grid in grids]
    # LaTeX holds only so many tables back at a time.
    pages = ["\n".join(tables[start : start + 6]) for start in range(0, len(tables), 6)]
    body = "\\clearpage\n".join(pages) + "".join(f"\n{_text(problem)}\n" for problem in problems)
    return _PREAMBLE + body + "\\end{document}\n"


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


def html(sections: Sequence[tuple[Sequence[Grid], Sequence[tuple[str, Path]]]], problems: Sequence[str]) -> str:
    """Each section is a comparison's tables, and its plots as captions and PNG files."""
    environment = jinja2.Environment(autoescape=True)
    environment.filters["inline"] = lambda path: base64.b64encode(path.read_bytes()).decode()
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return template.render(sections=sections, problems=problems)
