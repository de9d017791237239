"""Fill the result tables of the README and the docs from `report`'s output on logs/reference.

Run `python -m docs.update_tables` in the checkout. A table sits between `<!-- report FOLDER N [OPTIONS] -->` and
`<!-- end -->`, and is the Nth one that `report logs/reference/FOLDER [OPTIONS]` writes.
"""

import contextlib
import io
import re
import tempfile
from pathlib import Path

from tta_plugins import cli

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def _filled(marker: re.Match[str]) -> str:
    folder, number, *options = marker["request"].split()
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        cli.main(["report", str(ROOT / "logs/reference" / folder), "--out", out, "--no-plots", *options])
        blocks = Path(out, "report.md").read_text(encoding="utf-8").split("\n\n")
    table = [block for block in blocks if block.startswith("|")][int(number) - 1].strip()
    return f"<!-- report {marker['request']} -->\n{table}\n<!-- end -->"


def updated(text: str) -> str:
    return re.sub(r"(?s)<!-- report (?P<request>[^>]+) -->.*?<!-- end -->", _filled, text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(updated(page.read_text(encoding="utf-8")), encoding="utf-8")
