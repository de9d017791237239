import gc
import json
import os
import socket
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import settings

from tta_plugins import cli

torch.set_num_threads(1)  # tiny networks gain nothing from more, and the sums then have one order
os.environ["OMP_NUM_THREADS"] = "1"  # likewise in the processes that tests start
settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # DEVICE auto is then the CPU, also in every process that a test starts


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all of torch again


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """Each test has a working directory of its own, and can reach no host but this one."""
    monkeypatch.chdir(tmp_path)
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **more):
        assert host in ("127.0.0.1", "localhost"), f"a test tried to reach {host}"
        return resolve(host, *arguments, **more)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys):
    def run(*words):
        capsys.readouterr()
        return Outcome(cli.main([str(word) for word in words]), *capsys.readouterr())

    return run


@pytest.fixture
def refused(command):
    """Run a command that must fail, and return its message."""

    def run(*words):
        outcome = command(*words)
        assert outcome.status == 2, outcome
        assert "Traceback" not in outcome.err
        return outcome.err[outcome.err.index("error: ") :]

    return run


class Finished:
    def __init__(self, folder):
        self.folder = folder
        self.record = json.loads((folder / "results.json").read_text())
        self.log = (folder / "log.txt").read_text()
        self.predictions = dict(np.load(folder / "predictions.npz"))

    def predicts_as(self, other):
        return all(np.array_equal(values, other.predictions[name]) for name, values in self.predictions.items())


@pytest.fixture
def finish(command):
    """Run a command that must succeed, and return the run that it added."""

    def run(*words):
        before = set(Path().rglob("results.json"))
        outcome = command(*words)
        assert outcome.status == 0, outcome.err
        (path,) = set(Path().rglob("results.json")) - before
        finished = Finished(path.parent)
        finished.out = outcome.out
        return finished

    return run


@pytest.fixture(scope="session")
def demo_cache(tmp_path_factory):
    from tta_plugins.models.demo import LAYERS, demo_member

    worker, own = os.environ.get("PYTEST_XDIST_WORKER"), tmp_path_factory.getbasetemp()
    cache = (own.parent if worker else own) / "ckpt"  # the workers share it, and start at opposite ends
    for name in sorted(list(LAYERS)[:3], reverse=worker == "gw1"):  # the segmenters are trained at first use
        demo_member(name, cache / "demo", None)
    return cache


@pytest.fixture
def model(demo_cache):
    """A small trained classifier of the demo's digits."""
    from tta_plugins.models.demo import demo_member

    return demo_member("deep", demo_cache / "demo", None).network


@pytest.fixture
def demo(demo_cache):
    """The words for a short run of a demo config."""

    def words(name, *overrides):
        short = ["CORRUPTION.NUM_EX", 200, "CORRUPTION.TYPE", "[gaussian_noise,pixelate]", "CKPT_DIR", demo_cache]
        return ["--cfg", f"cfgs/demo/{name}.yaml", *short, *overrides]

    return words


@pytest.fixture
def standin():
    if "TTA_STANDIN" not in os.environ:
        pytest.skip("TTA_STANDIN names no stand-in folder")
    return Path(os.environ["TTA_STANDIN"])
