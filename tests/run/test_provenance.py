"""An old result never passes as current."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CIFAR, interrupt, tiny_vit, write_cifar, write_image

from tta_plugins.utils.code_hash import code_hash

PLUGIN = """
from tta_plugins import NormTuning, entropy

class Mine(NormTuning):
    def loss(self, images, logits):
        from my_parts import SCALE
        return SCALE * entropy(logits).mean()

def network():
    import helpers
    return helpers.network()
"""


@pytest.fixture
def own_code(monkeypatch, tmp_path):
    Path("my_code.py").write_text(PLUGIN)
    Path("my_parts.py").write_text("SCALE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("my_code", "my_parts"):
        sys.modules.pop(name, None)


def rows(outcome):
    tables = outcome.out.split("Error in %")[1:]
    return [[line for line in table.split("\n\n")[0].splitlines() if "mean_logit" in line] for table in tables]


@pytest.mark.parametrize(
    ("words", "changed", "layout"),
    [
        (("MODEL.ADAPTATION", "python:my_code:Mine"), "method's code", [2]),
        (("MODEL.MEMBERS", "python:my_code:network"), "members' code", [1, 1]),
    ],
)
def test_edited_code_is_refused_never_pooled_and_forced(
    demo, own_code, finish, refused, command, words, changed, layout
):
    old = finish(*demo("tent", *words))
    assert "already finished" in command(*demo("tent", *words)).out
    Path("my_parts.py").write_text("SCALE = -1")
    sys.modules.pop("my_parts", None)  # as in a new process
    assert f"Changed since: {changed}." in refused(*demo("tent", *words))
    finish(*demo("tent", *words, "RNG_SEED", 2))
    assert list(map(len, rows(command("report", "logs")))) == layout
    assert command(*demo("tent", *words), "--force").status == 0
    assert json.loads(Path(f"{old.folder}.replaced1/results.json").read_text()) == old.record
    report = command("report", "logs")
    assert list(map(len, rows(report))) == [1] and "replaced by a later run" in report.out


def test_the_hash_follows_relative_imports_and_ignores_line_ends_and_other_files(monkeypatch, tmp_path):
    Path("pack").mkdir()
    for name, text in {"__init__": "", "a": "import torch\nfrom . import b\n", "b": "x = 1\n", "c": ""}.items():
        Path(f"pack/{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    before = code_hash("pack.a")
    Path("pack/b.py").write_bytes(b"x = 1\r\n")
    Path("pack/c.py").write_text("y = 2")
    assert code_hash("pack.a") == before
    Path("pack/b.py").write_text("x = 2\n")
    assert code_hash("pack.a") != before


def test_a_sweep_checks_its_finished_runs(demo, demo_cache, finish, command):
    shutil.copytree(demo_cache, "own")
    words = demo("source", "CKPT_DIR", "own")
    run = finish(*words)
    Path("sweep.yaml").write_text("CFGS: cfgs/demo/source.yaml")
    sweep = ("sweep", "sweep.yaml", *words[2:])
    assert "1 finished" in command(*sweep).out
    state = torch.load("own/demo/deep.pt")
    torch.save(state | {"0.weight": -state["0.weight"]}, "own/demo/deep.pt")
    outcome = command(*sweep)
    assert outcome.status == 0 and "Changed since: weights" in outcome.out
    assert json.loads((run.folder / "results.json").read_text())["mean_error"] > run.record["mean_error"]


FOLDER = ("--cfg", "cfgs/folder/source.yaml", "MODEL.MEMBERS", "python:helpers:three")


@pytest.fixture
def bitmaps():
    for number in range(12):
        for root in ("data/day", "clean"):
            write_image(Path(root, f"{number % 3}/{number:02}.bmp"), number)


@pytest.mark.parametrize(
    ("words", "path", "changed"),
    [
        ((), "data/day/2/11.bmp", "images"),
        (
            ("MODEL.ADAPTATION", "eata", "SOURCE.NUM_SAMPLES", 4, "CORRUPTION.NUM_EX", 3),
            "clean/2/11.bmp",
            "source images",
        ),
        (("TEST.CLEAN_AFTER", True), "clean/2/11.bmp", "clean images"),
    ],
)
def test_any_changed_image_is_noticed(bitmaps, finish, refused, words, path, changed):
    finish(*FOLDER, "CLEAN_DIR", "clean", *words)
    write_image(Path(path), 99)
    assert f"Changed since: {changed}." in refused(*FOLDER, "CLEAN_DIR", "clean", *words)


def test_a_changed_row_of_an_array_is_noticed_also_by_a_run_that_resumes(refused, command, monkeypatch):
    folder = write_cifar(Path("data"), corruptions=("fog", "snow"))
    words = (*CIFAR, "CORRUPTION.TYPE", "fog,snow", "CORRUPTION.NUM_EX", 20)
    interrupt(monkeypatch, after=1)
    assert command(*words).status == 130
    np.load(folder / "fog.npy", mmap_mode="r+")[40_019] ^= 1
    assert "unfinished run on other weights or images" in refused(*words)


def test_runs_at_two_image_sizes_are_not_seeds_of_one_row(bitmaps, finish, command):
    for seed, side in ((1, 8), (2, 12)):
        finish(*FOLDER, "RNG_SEED", seed, "CORRUPTION.IMAGE_SIZE", side)
    assert "the runs differ in image size" in command("report", "logs").out


@pytest.mark.parametrize("shuffle", [False, True])
def test_seeds_on_an_unshuffled_stream_say_why_they_agree(demo, finish, command, shuffle):
    for seed in (1, 2):
        finish(*demo("norm", "RNG_SEED", seed, "TEST.SHUFFLE", shuffle))
    for words in (("report", "logs"), ("submit", "logs", "--out", "a.zip"), ("verify", "a.zip")):
        assert ("the sd is 0. Set TEST.SHUFFLE True" in command(*words).out) != shuffle


def vit():
    return tiny_vit(3, side=16)


SAR_ON_VIT = ("--cfg", "cfgs/zero_shot/sar.yaml", "MODEL.MEMBERS", "python:test_provenance:vit")


def test_runs_at_two_rates_for_transformers_are_never_taken_for_each_other(bitmaps, finish, refused):
    published, stated = finish(*SAR_ON_VIT), finish(*SAR_ON_VIT, "OPTIM.LR", 2.5e-4)
    assert [run.record["hyperparameters"].get("OPTIM.VIT_LR") for run in (published, stated)] == [1e-3, None]
    assert "Transformers learn at OPTIM.VIT_LR 0.001" in published.log
    shutil.rmtree(published.folder)
    stated.folder.rename(published.folder)  # as earlier releases named it
    assert "Changed since: OPTIM.VIT_LR" in refused(*SAR_ON_VIT)
