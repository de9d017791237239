"""The package from outside: installed from a wheel, extended by a plugin, used as a library, and as a guest."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from helpers import ROOT, python, write_cifar

from tta_plugins import UserError
from tta_plugins.config import registry
from tta_plugins.config.loading import load_config
from tta_plugins.sweep import marsden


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
        "leaderboard/manifest.schema.json",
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


def test_the_readmes_library_lines_run_without_robustbench():
    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    before = """
import sys, helpers, transformers
sizes = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], num_labels=5)
transformers.AutoModelForImageClassification.from_config(sizes).save_pretrained("microsoft/resnet-50")
loader = [helpers.images(64) * 4 - 2]
"""
    after = "assert predictions.shape == (64,) and plain(loader[0][:1]).logits.shape == (1, 5)\n"
    after += "assert not {'robustbench', 'yacs'} & set(sys.modules)"
    outcome = python("-c", before + snippet + after)
    assert outcome.returncode == 0, outcome.stderr


def test_a_wrong_host_folder_and_a_missing_dependency_are_named(refused, monkeypatch):
    words = ("--cfg", "cfgs/cifar10c/clesp.yaml")
    Path("checkout/classification/utils").mkdir(parents=True)
    assert "checkout/classification?" in refused("host", "marsden", "checkout", *words)
    for name in ("test_time.py", "conf.py", "utils/registry.py"):
        Path("checkout/classification", name).touch()
    monkeypatch.setattr(marsden, "find_spec", lambda name: None if name == "iopath" else name)
    assert "needs iopath" in refused("host", "marsden", "checkout/classification", *words)


_HOST = {
    "conf.py": "from yacs.config import CfgNode\n_C = CfgNode()",
    "methods/__init__.py": "",
    "models/model.py": "",
    "utils/registry.py": """
class Registry(list):
    register, registered_names = list.append, list.copy
ADAPTATION_REGISTRY = Registry()
""",
    "test_time.py": """
import logging, torch
from utils.registry import ADAPTATION_REGISTRY
logging.basicConfig(level=logging.INFO, filename="own.log", format="%(message)s")
method, batch = ADAPTATION_REGISTRY[0](cfg=None), torch.rand(8, 3, 32, 32)
first, second = method(batch), method(batch)
method.reset()
logging.info("%s, learns %s, resets %s", list(first.shape), not first.equal(second), first.equal(method(batch)))
""",
}


def test_a_host_gets_a_method_that_learns_and_resets_and_writes_its_own_log():
    for name, text in (_HOST | {f"../site/{name}.py": "" for name in marsden._NEEDS}).items():
        Path("host", name).parent.mkdir(parents=True, exist_ok=True)
        Path("host", name).write_text(text)
    write_cifar(Path("data"))
    keys = ("MODEL.ARCH", "python:helpers:network", "CORRUPTION.TYPE", "fog")
    words = ("host", "marsden", "host", "--cfg", "cfgs/cifar10c/tent.yaml", *keys)
    outcome = python("-m", "tta_plugins", *words, path=(ROOT, ROOT / "tests", Path("site").resolve()))
    assert outcome.returncode == 0, outcome.stderr
    assert Path("host/own.log").read_text() == "[8, 10], learns True, resets True\n"


def test_our_keys_in_the_hosts_spelling():
    values = marsden.host_values(load_config("cfgs/imagenetc/clesp.yaml"))
    assert (values["CORRUPTION.DATASET"], values["CORRUPTION.NUM_EX"]) == ("imagenet_c", -1)
    assert values["DATA_DIR"] == str(Path("data").resolve())
    with pytest.raises(UserError, match="has no CORRUPTION.ROUNDS 2"):
        marsden.host_values(load_config("cfgs/cifar10c/clesp.yaml", {"CORRUPTION.ROUNDS": 2}))


@pytest.mark.skipif("TTA_MARSDEN" not in os.environ, reason="TTA_MARSDEN names no checkout's classification folder")
def test_marsdens_own_configs_load():
    names = (
        "source",
        "norm_test",
        "tent",
        "eata",
        "eta",
        "rdumb",
        "cotta",
        "sar",
        "roid",
        "deyo",
        "rotta",
        "rpl",
        "memo",
    )
    for dataset in ("cifar10_c", "cifar100_c", "imagenet_c"):
        for name in names:
            config = load_config(Path(os.environ["TTA_MARSDEN"], "cfgs", dataset, f"{name}.yaml"))
            assert dataset.replace("_", "") == config["CORRUPTION.DATASET"]


@pytest.fixture
def turned(monkeypatch, tmp_path):
    """The how-to's module, and the words of its command."""
    page = (ROOT / "docs/howto/own-dataset.md").read_text()
    Path("turned.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])
    monkeypatch.syspath_prepend(tmp_path)
    yield re.findall(r"tta-benchmark (.*)", page)[0].split()
    sys.modules.pop("turned", None)


def test_the_how_tos_data_set_runs_and_is_reported_without_its_code(turned, demo_cache, finish, command):
    run = finish(*turned, "CKPT_DIR", demo_cache)
    upright, sideways = run.record["domains"]
    assert upright["samples"] == 1797 and upright["error"] < 20 and sideways["error"] > 60
    Path("turned.py").write_text("1 / 0")
    del sys.modules["turned"]
    assert "python:turned:Turned" in command("report", "logs").out
    assert command("submit", "logs", "--out", "a.zip").status == command("verify", "a.zip").status == 0


@pytest.mark.parametrize(
    ("written", "mistake", "message"),
    [
        ("np.uint8", "np.float32", "must be uint8"),
        ("digits.target", "digits.target + 1", "labels outside 0 to 9"),
        ("digits.target", "digits.target[1:]", "need as many"),
        ("return ArrayImages", "return ", "gives a tuple"),
        ("def corrupted", "def images_of", "does not define corrupted"),
        ("corruptions =", "domains =", "needs `corruptions`"),
        ("(Dataset)", "", "not a subclass"),
    ],
)
def test_mistakes_in_a_data_set_are_named(turned, refused, written, mistake, message):
    Path("turned.py").write_text(Path("turned.py").read_text().replace(written, mistake))
    assert message in refused(*turned)
