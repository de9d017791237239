import json
import shutil
from pathlib import Path

from helpers import ROOT, python

from tta_plugins.config import registry


def install(source, target):
    outcome = python(
        "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--target", target, source
    )
    assert outcome.returncode == 0, outcome.stderr


def test_the_installed_package_runs_an_installed_plugin_outside_the_checkout(demo, tmp_path):
    for name in ("tta_plugins", "cfgs", "examples"):
        shutil.copytree(ROOT / name, Path("source", name), ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "requirements.txt"):
        shutil.copy(ROOT / name, "source")
    site = tmp_path / "site"
    install("./source", site)
    install("./source/examples/plugin", site)
    shutil.rmtree("source")
    data_files = (
        "py.typed",
        "report/report.html",
        "data/classes.yaml",
        "cfgs/sweeps/demo.yaml",
    )
    assert all((site / "tta_plugins" / name).exists() for name in data_files)
    words = demo("tent", "MODEL.ADAPTATION", "confident_tent", "CONFIDENT_TENT.THRESHOLD", 0.5)
    outcome = python(site / "bin/tta-benchmark", *words, path=[site])
    assert outcome.returncode == 0, outcome.stderr
    record = json.loads(next(Path("logs").rglob("results.json")).read_text())
    assert (
        record["hyperparameters"]["CONFIDENT_TENT.THRESHOLD"] == 0.5 and len(record["domains"][0]["member_errors"]) == 3
    )


def test_a_method_by_its_module_keeps_the_contract_and_has_its_keys_checked(demo, finish, refused, monkeypatch):
    from tta_plugins import check_method

    monkeypatch.syspath_prepend(ROOT / "examples/plugin")
    name = "python:confident_tent:ConfidentTent"
    check_method(name)
    own = demo("tent", "MODEL.ADAPTATION", name, "CONFIDENT_TENT.THRESHOLD")
    assert finish(*own, 0).predicts_as(finish(*demo("tent")))
    assert "at most 1" in refused(*own, 2)
    assert "not a subclass" in refused(*demo("tent", "MODEL.ADAPTATION", "python:helpers:network"))


def test_a_broken_plugin_is_named_and_stops_no_other(demo, command, finish, refused, monkeypatch, tmp_path):
    Path("site/bad-1.dist-info").mkdir(parents=True)
    Path("site/bad-1.dist-info/METADATA").write_text("Name: bad\nVersion: 1\n")
    Path("site/bad-1.dist-info/entry_points.txt").write_text("[tta_plugins.methods]\nbad = bad:Bad\ntent = bad:Bad\n")
    Path("site/bad.py").write_text("1 / 0")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr(registry, "_references", registry._references.__wrapped__)
    assert "The method 'bad' is broken" in command("list").out
    assert "ZeroDivisionError" in refused(*demo("tent", "MODEL.ADAPTATION", "bad"))
    assert finish(*demo("tent")).record["method"] == "tent"
