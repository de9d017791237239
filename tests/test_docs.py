import inspect
import re
import runpy

import pytest
from helpers import ROOT

import tta_plugins
import tta_plugins.methods
from tta_plugins.config.files import find_config
from tta_plugins.declarations import options_of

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


PUBLIC = {name: getattr(module, name) for module in (tta_plugins, tta_plugins.methods) for name in module.__all__}


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if callable(value)])
def test_a_public_name_explains_each_of_its_arguments(name):
    public = PUBLIC[name]
    arguments = [] if name == "UserError" else list(inspect.signature(public).parameters)
    if isinstance(public, type) and issubclass(public, tta_plugins.Method):
        arguments = [*(each for each in arguments if each != "options"), *options_of(public)]
    assert public.__doc__ and [each for each in arguments if f" {each}:" not in public.__doc__] == []
