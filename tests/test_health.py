"""The label-free signs in records, reports and sweeps, and members that are saved with their statistics."""

import csv
from pathlib import Path

import numpy as np
import pytest
from helpers import write_image
from sklearn.metrics import cohen_kappa_score

from tta_plugins.core.monitor import sampled
from tta_plugins.metrics import health


def test_kappa_is_scikit_learns():
    members = np.random.default_rng(0).choice(3, (200, 1), p=[0.7, 0.2, 0.1]).repeat(3, 1)
    members[:60, 1], members[150:, 2] = 0, 2
    pairs = [cohen_kappa_score(members[:, a], members[:, b]) for a, b in ((0, 1), (0, 2), (1, 2))]
    assert health.kappa(members) == pytest.approx(np.mean(pairs)) and health.kappa(members[:, :1]) is None


@pytest.mark.parametrize(("classes", "fine", "collapsed"), [(2, 0.9, 0.95), (10, 0.4, 0.5), (1000, 0.3, 0.35)])
def test_collapse_by_the_share_of_one_class(classes, fine, collapsed):
    def stream(share):
        return np.where(np.arange(2000) < 2000 * share, 0, 1 + np.arange(2000) % (classes - 1))

    assert [health.has_collapsed(stream(share), classes) for share in (fine, collapsed)] == [False, True]


def test_a_record_holds_the_signs_and_warns_of_collapse(demo, finish):
    source, norm = (finish(*demo(name, "CORRUPTION.TYPE", "contrast")) for name in ("source", "norm"))
    before, after = (run.record["domains"][0]["health"] for run in (source, norm))
    changed = (source.predictions["mean_logit"] != norm.predictions["mean_logit"])[sampled(0, 200)]
    assert (before["changed"], after["changed"]) == (0, pytest.approx(100 * changed.mean()))
    assert before["collapsed"] and "contrast5: The predictions have collapsed" in source.record["warnings"][0]
    assert not after["collapsed"] and after["spread"] > 90 and after["kappa"] > before["kappa"]


def test_runs_without_labels_are_compared(finish, command, refused):
    for number in range(13):
        write_image(Path(f"data/day/{number}.png"), number)
    members = ("MODEL.MEMBERS", "python:helpers:three")
    for name in ("source", "tent"):
        assert "label-free metrics" in finish("--cfg", f"cfgs/folder/{name}.yaml", *members).out
    Path("sweep.yaml").write_text("CFGS: [cfgs/folder/source.yaml, cfgs/folder/tent.yaml]")
    for words in (("sweep", "sweep.yaml", *members), ("report", "logs", "--out", "out")):
        table = command(*words).out.partition("Label-free metrics")[2].splitlines()
        assert [line.split()[0] for line in table[1:4]] == ["method", "source", "tent"]
    with open("out/report.csv") as file:
        assert [(row["name"], row["error"], row["kappa"]) for row in csv.DictReader(file)] == [
            ("source", "", ""),
            ("tent", "", ""),
        ]
    assert "no labels" in refused("submit", "logs", "--out", "a.zip")


@pytest.mark.parametrize("name", ["tent", "clesp_bn"])
def test_saved_members_keep_their_gain_under_source(demo, finish, name):
    run = finish(*demo(name, "CORRUPTION.TYPE", "contrast", "CORRUPTION.NUM_EX", 400, "MODEL.SAVE_ADAPTED", True))
    saved = finish("--cfg", run.folder / "members/contrast5/members.yaml", "MODEL.ADAPTATION", "source")
    assert saved.record["mean_error"] < run.record["mean_error"] + 2 < 15
