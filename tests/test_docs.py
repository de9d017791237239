import re
import runpy

import pytest
from helpers import ROOT

from tta_plugins.config.files import find_config

TABLES = runpy.run_path(str(ROOT / "benchmarks/update_tables.py"))


@pytest.mark.parametrize("page", TABLES["PAGES"], ids=lambda page: page.name)
def test_the_tables_are_those_of_the_reference_results(page):
    assert page.read_text() == TABLES["updated"](page.read_text())


def test_links_and_config_paths_lead_somewhere():
    broken = []
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]:
        links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
        configs = re.findall(r"(?<![\w/])cfgs/\w+/\w+\.yaml", page.read_text())
        broken += [link for link in links if not (page.parent / link).exists()]
        assert all(map(find_config, configs))
    assert broken == []
