import csv
import inspect
import json
import re
import runpy
import sys
from pathlib import Path

import pytest
from helpers import ROOT

import tta_plugins
import tta_plugins.methods
from tta_plugins.config.files import find_config
from tta_plugins.declarations import options_of

TABLES, REFERENCE, TUTORIALS = (
    runpy.run_path(str(ROOT / f"benchmarks/{name}.py")) for name in ("update_tables", "update_reference", "tutorials")
)


@pytest.mark.parametrize("page", TABLES["PAGES"], ids=lambda page: page.name)
def test_the_tables_are_those_of_the_reference_results(page):
    assert page.read_text() == TABLES["updated"](page.read_text())


@pytest.mark.parametrize("page", REFERENCE["PAGES"], ids=lambda page: page.name)
def test_the_generated_reference_is_that_of_the_declarations(page):
    assert page.read_text() == REFERENCE["PAGES"][page]()


def test_links_and_config_paths_lead_somewhere():
    broken = []
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]:
        links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
        configs = re.findall(r"(?<![\w/])cfgs/\w+/\w+\.yaml", page.read_text())
        broken += [link for link in links if not (page.parent / link).exists()]
        assert all(map(find_config, configs))
    assert broken == []


@pytest.fixture
def follow(tmp_path, demo_cache, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("ckpt").symlink_to(demo_cache)
    yield lambda name: TUTORIALS["follow"](ROOT / "docs/tutorials" / name)
    for script in tmp_path.glob("*.py"):
        sys.modules.pop(script.stem, None)


def test_the_researchers_tutorial_ends_in_a_table_and_a_submission(follow):
    follow("new-method.md")
    errors = {}
    for path in Path("logs/compare").glob("*/results.json"):
        record = json.loads(path.read_text())
        errors.setdefault(record["title"], []).append(record["mean_error"])
    assert [len(errors[title]) for title in ("Source", "Tent", "SureTent")] == [3, 3, 3]
    assert max(errors["Tent"] + errors["SureTent"]) < min(errors["Source"]) / 2
    assert "SureTent" in Path("report/tables/table1.tex").read_text() and Path("submission.zip").exists()


def test_the_engineers_tutorial_ends_in_an_export_that_mends_the_model(follow):
    left = follow("degraded-model.md")
    assert left["health"]["verdict"] == "helps" and left["comparison"]["source_error"] > 70
    assert left["error"](left["mended"], left["checked"], left["truth"]) < 15
    lines = list(csv.DictReader(Path("answers.csv").read_text().splitlines()))
    right = [int(line["prediction"]) == label for line, label in zip(lines, left["labels"][800:1500], strict=True)]
    assert sum(right) > 0.85 * 700 and Path("mended.onnx").exists()


def test_the_readmes_demo_gives_a_table_of_methods(command, demo_cache):
    (words,) = re.findall(r"^python benchmark.py (sweep .*)$", (ROOT / "README.md").read_text(), re.MULTILINE)
    short = ["CORRUPTION.TYPE", "contrast", "CORRUPTION.NUM_EX", 200, "MODEL.MEMBERS", "demo:deep,demo:narrow"]
    outcome = command(*words.split(), *short, "CKPT_DIR", demo_cache)
    assert outcome.status == 0 and {"source", "tent", "clesp", "clesp_plus"} <= set(outcome.out.split())


PUBLIC = {name: getattr(module, name) for module in (tta_plugins, tta_plugins.methods) for name in module.__all__}


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if callable(value)])
def test_a_public_name_explains_each_of_its_arguments(name):
    public = PUBLIC[name]
    arguments = [] if name == "UserError" else list(inspect.signature(public).parameters)
    if isinstance(public, type) and issubclass(public, tta_plugins.Method):
        arguments = [*(each for each in arguments if each != "options"), *options_of(public)]
    assert public.__doc__ and [each for each in arguments if f" {each}:" not in public.__doc__] == []
