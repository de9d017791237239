import re
import runpy

import pytest
from helpers import ROOT

TABLES = runpy.run_path(str(ROOT / "docs/update_tables.py"))


@pytest.mark.parametrize("page", TABLES["PAGES"], ids=lambda page: page.name)
def test_the_tables_are_what_report_makes_of_the_reference_runs(page):
    assert page.read_text() == TABLES["updated"](page.read_text())


def test_links_and_config_paths_lead_somewhere():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
        configs = re.findall(r"(?<![\w/])cfgs/\w+/\w+\.yaml", page.read_text())
        targets = [*(page.parent / link for link in links), *(ROOT / config for config in configs)]
        broken += [target for target in targets if not target.exists()]
    assert broken == []
