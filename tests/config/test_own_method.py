import re
import sys
from pathlib import Path

import pytest
from helpers import ROOT, members

from tta_plugins import adapt, check_method, option
from tta_plugins.methods import CLESP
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


def test_the_hash_is_of_the_code_that_was_imported(mine):
    import_object("mine:MarginROID")
    imported = code_hash("mine")
    mine.write_text(EXAMPLE.replace("2.0", "3.25"))
    assert code_hash("mine") == imported
    del sys.modules["mine"]
    assert import_object("mine:MarginROID").power.default == 3.25 and code_hash("mine") != imported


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
