"""Fill the result tables of the README and the docs, and draw the README's plot, from the runs in logs/reference.

Run `python -m docs.update_tables` in the checkout. A table ends at `<!-- end -->`, and starts at one of:

- `<!-- errors FOLDER [COLUMNS] -->`: the columns of `report --columns`, by default each corruption and the mean.
- `<!-- means FOLDER[=Heading]... rows=A,B -->`: each folder's mean errors in a column. `_` stands for a space.
- `<!-- gains all -->`: the offline runs beside IEL's Table 1.
- `<!-- published FOLDER -->`: `source` beside the published row of ImageNet-C.
"""

import contextlib
import io
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from tta_plugins import cli
from tta_plugins.names import CORRUPTIONS
from tta_plugins.report.collect import collect
from tta_plugins.report.comparison import Comparison, Run, compare
from tta_plugins.report.formats import markdown_table
from tta_plugins.report.published import literature
from tta_plugins.report.tables import domain_name, mean_and_sd

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT / "logs/reference"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
IEL_GAINS = (-17.7, -6.7, -1.2, 9.5, 7.0, 11.1, 14.3, 4.2, 8.8, 5.8, 0.2, 2.1, 9.2, 9.3, 3.9)  # as in CORRUPTIONS


def _runs(folder: str) -> list[Run]:
    return collect(REFERENCE / folder, submissions=False)[0]


def _comparison(folder: str) -> Comparison:
    (comparison,) = compare(_runs(folder))  # so all met the same stream
    return comparison


def _markdown(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, [":--", *["--:"] * len(header[1:])], *lines))


def _errors(folder: str, columns: str = "corruptions,mean") -> str:
    return markdown_table(comparison_table(_comparison(folder), columns.split(",")))


def _cell(comparison: Comparison, name: str, shown: list[str]) -> str:
    rows = {proper_name(row): row for row in comparison.rows if proper_name(row) in shown}
    if name not in rows:
        return "needs two members" if name == "CLESP" and len(comparison.facts["members"]) == 1 else "not run"
    is_best = rows[name].mean_errors().mean() == min(row.mean_errors().mean() for row in rows.values())
    return f"**{mean_and_sd(rows[name])}**" if is_best else mean_and_sd(rows[name])


def _means(*words: str) -> str:
    *folders, rows = (word.replace("_", " ") if word.startswith("rows=") else word for word in words)
    comparisons = [_comparison(folder.partition("=")[0]) for folder in folders]
    headings = [folder.rpartition("=")[2].replace("_", " ") for folder in folders]
    names = rows.removeprefix("rows=").split(",")
    lines = [[name, *(_cell(each, name, names) for each in comparisons)] for name in names]
    return _markdown(["Method", *headings], lines)


def _gains(*_: str) -> str:
    def by_name(*folders: str) -> dict[str, Any]:
        return {d["name"]: d for folder in folders for run in _runs(folder) for d in run.record["domains"]}

    published, taught = by_name("offline_short", "offline"), by_name("distil")
    figures = [
        [
            iel,
            published[name]["source_error"] - published[name]["best_epoch"]["error"],
            taught[name]["source_errors"]["vote"] - taught[name]["errors"]["vote"],
            *(taught[name][field][member] for member in (0, 1) for field in ("source_member_errors", "member_errors")),
        ]
        for name, iel in zip(CORRUPTIONS, IEL_GAINS, strict=True)
    ]
    lines = [
        [domain_name(name), *(f"{gain:+.1f}" for gain in row[:3]), *(f"{error:.1f}" for error in row[3:])]
        for name, row in zip([*CORRUPTIONS, "mean"], [*figures, np.mean(figures, axis=0)], strict=True)
    ]
    members = ["ResNet before", "after", "ShuffleNet before", "after"]
    return _markdown(["Corruption", "IEL", "CLESP", "Distilled", *members], lines)


def _beside_published(folder: str) -> str:
    (row,), published = _comparison(folder).rows, literature().settings["imagenetc"].rows["source"]
    ours = [*row.by_corruption(CORRUPTIONS)[0], row.mean_errors().mean()]
    figures = {"Flickr photographs": ours, "ImageNet-C, as published": [*published.errors, published.mean]}
    lines = [[name, *(f"{error:.0f}" for error in errors)] for name, errors in figures.items()]
    return _markdown(["Source", *map(column_name, CORRUPTIONS), "Mean"], lines)


def _filled(marker: re.Match[str]) -> str:
    kind, *words = marker["request"].split()
    table = {"errors": _errors, "means": _means, "gains": _gains, "published": _beside_published}[kind](*words)
    return f"<!-- {marker['request']} -->\n{table}\n<!-- end -->"


def updated(text: str) -> str:
    return re.sub(r"(?s)<!-- (?P<request>(errors|means|gains|published) [^>]+) -->.*?<!-- end -->", _filled, text)


def _draw_plot() -> None:
    rows = "source,clesp,norm,tent,eata,roid,ROID with views,clesp_plus"
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        cli.main(["report", str(REFERENCE / "seeds"), "--out", out, "--rows", rows])
        shutil.copyfile(Path(out, "plots/table1_stream.png"), ROOT / "docs/continual.png")


if __name__ == "__main__":
    _draw_plot()
    for page in PAGES:
        page.write_text(updated(page.read_text(encoding="utf-8")), encoding="utf-8")
