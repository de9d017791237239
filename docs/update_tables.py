"""Fill the result tables of the README and the docs, and draw the README's plot, from the runs in logs/reference.

Run `python -m docs.update_tables` in the checkout. A table ends at `<!-- end -->`, and starts at one of:

- `<!-- errors FOLDER -->`: the error on each corruption.
- `<!-- means FOLDER[=Heading]... [rows=A,B] -->`: each folder's mean errors in a column. `_` in a heading is a space.
- `<!-- gains all -->`: the offline runs beside IEL's Table 1.
- `<!-- signs all -->`: how often each label-free sign tells rightly whether a method beat `source`.
"""

import contextlib
import io
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tta_plugins import cli
from tta_plugins.catalogue import CORRUPTIONS
from tta_plugins.data.registry import facts_of
from tta_plugins.protocols import signs
from tta_plugins.results.collection import collect
from tta_plugins.results.comparison import Comparison, Run
from tta_plugins.results.formats import markdown_table
from tta_plugins.results.grouping import compare
from tta_plugins.results.names import domain_name, proper_name
from tta_plugins.results.paper import comparison_table, with_rows
from tta_plugins.results.tables import find_baseline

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


def _errors(folder: str) -> str:
    return markdown_table(comparison_table(_comparison(folder)))


def _cell(errors: dict[str, float], name: str) -> str:
    if name not in errors:
        return ""
    return f"**{errors[name]:.2f}**" if errors[name] == min(errors.values()) else f"{errors[name]:.2f}"


def _means(*words: str) -> str:
    folders = [word for word in words if not word.startswith("rows=")]
    wanted = [name for word in words if word not in folders for name in word.removeprefix("rows=").split(",")]
    comparisons = [_comparison(folder.partition("=")[0]) for folder in folders]
    comparisons = with_rows(comparisons, wanted) if wanted else comparisons
    rows = [row for comparison in comparisons for row in comparison.rows]
    names = dict.fromkeys(map(proper_name, sorted(rows, key=lambda row: wanted.index(row.name)) if wanted else rows))
    columns = [{proper_name(row): float(row.mean_errors().mean()) for row in each.rows} for each in comparisons]
    headings = [folder.rpartition("=")[2].replace("_", " ") for folder in folders]
    return _markdown(["Method", *headings], [[name, *(_cell(column, name) for column in columns)] for name in names])


def _gains(*_: str) -> str:
    def by_name(*folders: str) -> dict[str, Any]:
        return {d["name"]: d for folder in folders for run in _runs(folder) for d in run.record["domains"]}

    published, taught, alone = by_name("offline_short", "offline"), by_name("distil"), by_name("distil_alone")
    figures = [
        [
            iel,
            published[name]["source_error"] - published[name]["best_epoch"]["error"],
            taught[name]["source_errors"]["vote"] - taught[name]["errors"]["vote"],
            *(taught[name][field][member] for member in (0, 1) for field in ("source_member_errors", "member_errors")),
            alone[name]["error"],
        ]
        for name, iel in zip(CORRUPTIONS, IEL_GAINS, strict=True)
    ]
    lines = [
        [domain_name(name), *(f"{gain:+.1f}" for gain in row[:3]), *(f"{error:.1f}" for error in row[3:])]
        for name, row in zip([*CORRUPTIONS, "mean"], [*figures, np.mean(figures, axis=0)], strict=True)
    ]
    members = ["ResNet before", "after", "ShuffleNet before", "after", "ResNet self-taught"]
    return _markdown(["Corruption", "IEL", "CLESP", "Distilled", *members], lines)


def _signs_by_domain(run: Run) -> list[dict[str, Any]]:
    columns, found = dict(np.load(Path(run.origin, "predictions.npz"))), []
    for number, domain in enumerate(run.record["domains"]):
        predicted, members = (
            columns[name][columns["domain"] == number].astype(int) for name in ("mean_logit", "members")
        )
        classes = (
            facts_of(run.record["dataset"]).classes or int(max(columns["label"].max(), columns["members"].max())) + 1
        )
        found.append(
            {
                "error": domain["errors"]["mean_logit"],
                "predicted": predicted,
                "entropy": domain["diagnostics"]["member_entropy"],
                "spread": signs.spread(predicted, classes),
                "kappa": signs.kappa(members),
                "collapsed": signs.has_collapsed(predicted, classes),
            }
        )
    return found


_VERDICTS: dict[str, Callable[[dict[str, Any], dict[str, Any]], bool]] = {
    "always, without looking": lambda ours, source: True,
    "`kappa` is above the source's": lambda ours, source: ours["kappa"] > source["kappa"],
    "`spread` is above the source's": lambda ours, source: ours["spread"] > source["spread"],
    "the members are more confident (by entropy)": lambda ours, source: ours["entropy"] < source["entropy"],
    "`changed` is under 50%": lambda ours, source: np.mean(ours["predicted"] != source["predicted"]) < 0.5,
    "it has not `collapsed`": lambda ours, source: not ours["collapsed"],
}


def _signs(*_: str) -> str:
    """Over every domain of every ensemble run that has a `source` run on its stream, unless their errors are equal."""
    pairs = []
    for comparison in compare(collect(REFERENCE, submissions=False)[0]):
        source = find_baseline(comparison, "source")
        if source and len(comparison.facts["members"]) > 1:
            theirs = _signs_by_domain(source.runs[0])
            for row in comparison.rows:
                pairs += zip(_signs_by_domain(row.runs[0]), theirs, strict=True)
    won = [pair for pair in pairs if pair[0]["error"] < pair[1]["error"]]
    lost = [pair for pair in pairs if pair[0]["error"] > pair[1]["error"]]
    header = [
        "Say that it won if",
        f"Right, of all {len(won) + len(lost)}",
        f"Of {len(won)} wins",
        f"Of {len(lost)} losses",
    ]
    lines = []
    for name, says_won in _VERDICTS.items():
        right = [says_won(*pair) for pair in won], [not says_won(*pair) for pair in lost]
        lines.append([name, *(f"{np.mean(part):.0%}" for part in (right[0] + right[1], *right))])
    return _markdown(header, lines)


def _filled(marker: re.Match[str]) -> str:
    kind, *words = marker["request"].split()
    table = {"errors": _errors, "means": _means, "gains": _gains, "signs": _signs}[kind](*words)
    return f"<!-- {marker['request']} -->\n{table}\n<!-- end -->"


def updated(text: str) -> str:
    return re.sub(r"(?s)<!-- (?P<request>(errors|means|gains|signs) [^>]+) -->.*?<!-- end -->", _filled, text)


def _draw_plot() -> None:
    rows = "source,clesp,norm,tent,eata,roid,cotta,clesp_plus"
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        cli.main(["report", str(REFERENCE / "continual"), "--out", out, "--rows", rows])
        shutil.copyfile(Path(out, "plots/table1_stream.png"), ROOT / "docs/continual.png")


if __name__ == "__main__":
    _draw_plot()
    for page in PAGES:
        page.write_text(updated(page.read_text(encoding="utf-8")), encoding="utf-8")
