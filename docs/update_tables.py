"""Fill the result tables of the README and the docs from the runs in logs/reference.

Run `python -m docs.update_tables` in the checkout. A table ends at `<!-- end -->`, and starts at one of:

- `<!-- report RUNS N [OPTIONS] -->`: the Nth table that `report` writes. RUNS are globs, with commas between them.
- `<!-- settings FOLDER... -->`: the mean errors of each folder in a column.
"""

import contextlib
import io
import re
import shutil
import tempfile
from pathlib import Path

from tta_plugins import cli
from tta_plugins.results.collection import collect
from tta_plugins.results.comparison import Row, compare

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT / "logs/reference"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def _report(globs: str, number: str, *options: str) -> str:
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        for folder in (folder for glob in globs.split(",") for folder in REFERENCE.glob(glob)):
            shutil.copytree(folder, Path(out, folder.relative_to(REFERENCE)))
        cli.main(["report", out, "--out", out, "--no-plots", *options])
        blocks = Path(out, "report.md").read_text(encoding="utf-8").split("\n\n")
    return [block for block in blocks if block.startswith("|")][int(number) - 1].strip()


def _title(row: Row) -> str:
    method = row.records[0]["method"]
    return row.name if row.name == method else f"{method}, {row.name}"


def _mean_errors(folder: str) -> dict[str, float]:
    (comparison,) = compare(collect(REFERENCE / folder, submissions=False)[0])  # so all met the same stream
    return {_title(row): float(row.mean_errors().mean()) for row in comparison.rows}


def _cell(errors: dict[str, float], name: str) -> str:
    if name not in errors:
        return ""
    return f"**{errors[name]:.2f}**" if errors[name] == min(errors.values()) else f"{errors[name]:.2f}"


def _settings(*folders: str) -> str:
    columns = [_mean_errors(folder) for folder in folders]
    names = sorted({name for column in columns for name in column}, key=lambda name: ("clesp_plus" in name, name))
    lines = [["method", *folders], [":--", *["--:"] * len(folders)]]
    lines += [[name, *(_cell(column, name) for column in columns)] for name in names]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _filled(marker: re.Match[str]) -> str:
    kind, *words = marker["request"].split()
    table = _report(*words) if kind == "report" else _settings(*words)
    return f"<!-- {marker['request']} -->\n{table}\n<!-- end -->"


def updated(text: str) -> str:
    return re.sub(r"(?s)<!-- (?P<request>(report|settings) [^>]+) -->.*?<!-- end -->", _filled, text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(updated(page.read_text(encoding="utf-8")), encoding="utf-8")
