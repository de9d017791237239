"""Fill the tables of the README and the docs from logs/reference/results.csv: python -m benchmarks.update_tables

The sweeps in benchmarks/tables write their runs to the folders of logs/reference, and those that have finished are
first entered in that file. A table ends at `<!-- end -->`, and starts at:

- `<!-- domains FOLDER -->`: each row's metric by domain, and its mean.
- `<!-- means FOLDER[/SCORE]=Heading... rows=A,B -->`: one column for each. `_` stands for a space after `=`.
"""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from tta_plugins.catalogue import BUILT_IN
from tta_plugins.records import record
from tta_plugins.report.formats import Grid, markdown_table
from tta_plugins.report.tables import SHORT_NAMES, domain_name

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "logs/reference/results.csv"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
RUN = ["folder", "row", "seed"]
_OURS = {entry.title: entry.revision for entry in BUILT_IN.values() if "CLESP" in entry.title}


def _lines(path: Path) -> list[dict[str, Any]]:
    found = record.read(path)
    run = {"folder": path.parents[1].name, "row": found["title"], "seed": found["seed"], "revision": found["revision"]}
    run["milliseconds"] = 1000 * found["seconds"] / sum(domain["samples"] for domain in found["domains"])
    return [
        run | {"domain": domain["name"], "value": domain[found["metric"]]} | domain.get("scores", {})
        for domain in found["domains"]
    ]


def enter_runs() -> None:
    new = pd.DataFrame(line for path in sorted(RESULTS.parent.glob(f"*/*/{record.RESULTS}")) for line in _lines(path))
    old = pd.read_csv(RESULTS)
    kept = old[~pd.MultiIndex.from_frame(old[RUN]).isin(pd.MultiIndex.from_frame(new[RUN]))]
    lines = pd.concat([kept, new]).reindex(columns=old.columns).sort_values(RUN, kind="stable")
    lines.to_csv(RESULTS, index=False, float_format="%.6g")


def _cell(lines: pd.DataFrame, row: str, column: str = "value") -> str:
    if (own := lines[lines["row"] == row]).empty:
        return "–"
    means, revision = own.groupby("seed")[column].mean(), own["revision"].max()
    earlier = f" (revision {revision})" if revision < _OURS.get(row.removesuffix("-BN"), 0) else ""
    return f"{means.mean():.2f}" + (f" ± {means.std():.2f}" if len(means) > 1 else "") + earlier


def _domains(results: pd.DataFrame, folder: str) -> Grid:
    lines = results[results["folder"] == folder]
    table = lines.pivot_table("value", "row", "domain", sort=False)
    table = table.loc[table.mean(axis=1).sort_values(ascending="camvid" in folder).index]  # the best comes last
    rows = [[row, *(f"{value:.1f}" for value in values), _cell(lines, row)] for row, values in table.iterrows()]
    return Grid("", ["Method", *(SHORT_NAMES.get(name, domain_name(name)) for name in table.columns), "Mean"], rows)


def _means(results: pd.DataFrame, *words: str) -> Grid:
    *columns, (_, rows) = ((name, text.replace("_", " ")) for name, _, text in (word.partition("=") for word in words))
    named = [(name.partition("/")[0], name.partition("/")[2] or "value") for name, _ in columns]
    cells = [
        [row, *(_cell(results[results["folder"] == folder], row, score) for folder, score in named)]
        for row in rows.split(",")
    ]
    return Grid("", ["Method", *(heading for _, heading in columns)], cells)


def updated(text: str) -> str:
    results = pd.read_csv(RESULTS)

    def filled(marker: re.Match[str]) -> str:
        kind, *words = marker[1].split()
        grid = _domains(results, *words) if kind == "domains" else _means(results, *words)
        return f"<!-- {marker[1]} -->\n{markdown_table(grid)}\n<!-- end -->"

    return re.sub(r"(?s)<!-- ((?:domains|means) [^>]+) -->.*?<!-- end -->", filled, text)


if __name__ == "__main__":
    enter_runs()
    for page in PAGES:
        page.write_text(updated(page.read_text(encoding="utf-8")), encoding="utf-8")
