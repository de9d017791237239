import os
from pathlib import Path

import pytest
from helpers import ROOT, python, write_cifar

from tta_plugins import UserError
from tta_plugins.config.loading import load_config
from tta_plugins.sweep import marsden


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
