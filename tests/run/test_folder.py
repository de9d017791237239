import json
from pathlib import Path

from helpers import ROOT

from tta_plugins import Option
from tta_plugins.config.files import read_overrides
from tta_plugins.config.keys import CORE
from tta_plugins.config.loading import load_config
from tta_plugins.run.folder import run_folder

CLESP = "cfgs/cifar10c/clesp.yaml"


def load(*words, path=CLESP):
    return load_config(path, read_overrides(words))


def stored_as(name, config):
    Path("logs", name).mkdir(parents=True)
    Path("logs", name, "config.yaml").write_text(config.to_yaml())
    return Path("logs", name)


def test_a_run_is_found_again_after_a_key_was_added_unless_that_is_changed(monkeypatch):
    before = stored_as(run_folder(load()).name, load())
    monkeypatch.setitem(CORE, "TEST.NEW", Option("TEST.NEW", default=3))
    assert run_folder(load()) == run_folder(load("TEST.NEW", "3")) == before != run_folder(load("TEST.NEW", "4"))


def test_a_run_is_found_by_its_config_whatever_hash_its_release_gave_it(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/plugin")
    config = load("MODEL.ADAPTATION", "python:confident_tent:ConfidentTent", path="cfgs/demo/tent.yaml")
    assert stored_as("demo_python-confident_tent-ConfidentTent_continual_seed1_aa0d8233", config) == run_folder(config)


def test_every_config_of_the_first_release_finds_its_run_under_the_name_of_then():
    for path, name in json.loads((ROOT / "tests/stored/format1/run_names.json").read_text()).items():
        config, stored = load_config(path), Path("logs", name)
        stored.mkdir(parents=True, exist_ok=True)
        (stored / "config.yaml").write_text(config.to_yaml())
        assert run_folder(config) == stored
