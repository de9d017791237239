"""A researcher's own method: building on a baseline, watching it, rerunning and printing."""

import csv
import logging
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, images, members

from tta_plugins import UserError, adapt, check_method, option
from tta_plugins.config.loading import load_config
from tta_plugins.methods import CLESP, Tent
from tta_plugins.report.statistics import paired_bootstrap
from tta_plugins.utils.code_hash import code_hash
from tta_plugins.utils.imports import import_object

EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "docs/howto/own-method.md").read_text(), re.DOTALL)[1]
MINE = "python:mine:MarginROID"


@pytest.fixture
def mine(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("mine.py").write_text(EXAMPLE)
    yield Path("mine.py")
    sys.modules.pop("mine", None)


class Child(CLESP):
    extra = option("CHILD.EXTRA", 1.0)

    def __init__(self, members, **options):
        super().__init__(members, **options)


class Chatty(Tent):
    def loss(self, images, logits):
        logging.getLogger(__name__).info("a line of its own")
        self.log(images=len(images), brightest=images.max())
        return super().loss(images, logits)


def test_the_how_tos_example_is_short_keeps_the_contract_and_reads_its_key(mine):
    kind = import_object("mine:MarginROID")
    check_method(kind)
    assert len(EXAMPLE.splitlines()) < 15
    method = adapt(members(1), kind, **{"MARGIN_ROID.POWER": 3}).method.methods[0]
    assert (method.power, method.temperature) == (3, 1 / 3)


def test_a_subclass_keeps_its_parents_settings_and_not_its_name(demo, finish):
    parent, child = (
        finish(*demo("clesp_bn", *words)) for words in ((), ("MODEL.ADAPTATION", f"python:{__name__}:Child"))
    )
    assert child.predicts_as(parent) and child.record["combine"] == "vote"
    assert (parent.record["title"], child.record["title"]) == ("CLESP-BN", "Child")


@pytest.mark.parametrize(
    ("config", "key"), [("tent", "CLESP.GUARD"), ("source", "OPTIM.LR"), ("tent", "CLESP_PLUS.FLIP")]
)
def test_a_key_that_no_method_reads_is_refused(config, key):
    with pytest.raises(UserError, match=f"{key} is set, and .* does not read it"):
        load_config(f"cfgs/demo/{config}.yaml", {key: "0"})


def test_a_child_config_that_changes_the_method_does_not_inherit_the_name():
    Path("ours.yaml").write_text("_BASE_: cfgs/demo/tent.yaml\nDESC: Ours")
    for text, name in (("OPTIM: {LR: 0.1}", ""), ("RNG_SEED: 2", "Ours")):
        Path("child.yaml").write_text(f"_BASE_: ours.yaml\n{text}")
        assert name == load_config("child.yaml")["DESC"]


def test_the_hash_is_of_the_code_that_was_imported(mine):
    import_object("mine:MarginROID")
    imported = code_hash("mine")
    mine.write_text(EXAMPLE.replace("2.0", "3.0"))
    assert code_hash("mine") == imported
    del sys.modules["mine"]
    assert import_object("mine:MarginROID").power.default == 3.0 and code_hash("mine") != imported


def test_the_paired_bootstrap_cancels_what_two_methods_share():
    assert paired_bootstrap(np.zeros((3, 15))) == (0, 0)
    by_seed = np.array([[1.0], [3.0]]).repeat(15, 1)  # a quarter of the resamples draw one seed twice
    assert paired_bootstrap(by_seed) == pytest.approx((1, 3))


def test_logged_values_are_stored_by_step_and_member_and_plotted(demo, finish, command):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    keys = ("MODEL.ADAPTATION", f"python:{__name__}:Chatty", "TEST.BATCH_SIZE", 150, "LOGGER", "tensorboard")
    run = finish(*demo("tent", *keys, "CORRUPTION.ROUNDS", 2, "TEST.CLEAN_AFTER", True))
    rows = [row for row in csv.DictReader((run.folder / "values.csv").open()) if row["name"] == "images"]
    assert [(row["images"], row["value"]) for row in rows if row["member"] == "2"][:3] == [
        ("150", "150"),
        ("200", "50"),
        ("350", "150"),
    ]
    board = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("images/member 0")] == [150, 50] * 4 and board.Scalars(
        "running error"
    )
    assert "a line of its own" in run.log
    out = command("report", "logs", "--out", "out").out
    assert "by round" in out and "Forgetting" in out and "python:" not in out
    assert {f"table1_{name}.pdf" for name in ("logged_brightest", "windows", "forgetting")} <= {
        p.name for p in Path("out/plots").iterdir()
    }


def test_logging_in_the_library_keeps_no_history():
    method = adapt(members(1), Chatty)
    for _ in range(3):
        method(images())
    assert all(torch.as_tensor(total).numel() == 1 for total, _ in method.method.methods[0]._logged.values())


def test_after_an_edit_a_sweep_reruns_the_stale_runs_alone_and_prints_for_a_paper(mine, command, demo_cache):
    Path("sweep.yaml").write_text(
        "CFGS:\n  - cfgs/demo/source.yaml\n  - cfgs/demo/roid.yaml\n"
        f"  - {{CFG: cfgs/demo/roid.yaml, GRID: {{MODEL.ADAPTATION: '{MINE}',"
        f" MARGIN_ROID.POWER: [1, 2], DESC_LATEX: '$M^2$'}}}}\n"
        "GRID: {CORRUPTION.NUM_EX: 100, MODEL.MEMBERS: 'demo:deep'}"
    )
    words = ("sweep", "sweep.yaml", "CKPT_DIR", demo_cache, "CORRUPTION.TYPE", "contrast,brightness,gaussian_blur")
    assert command(*words).status == 0
    mine.write_text(EXAMPLE + "\n# edited\n")
    del sys.modules["mine"]
    again = command(*words)
    assert again.status == 0 and "2 finished, 2 to do" in again.out and len(list(Path("logs").glob("*.replaced1"))) == 2
    assert command("report", "logs", "--out", "out", "--baseline", "source", "--no-plots").status == 0
    main, ablation, test = (Path(f"out/tables/{name}1.tex").read_text() for name in ("table", "ablation", "test"))
    assert "$M^2$ (POWER 1.0)" in main and main.count(r"$^\dagger$") == 4 and "With one seed" in test
    assert "Method & Power & Mean" in ablation and "\nROID & " in ablation
