"""Calibration, a time limit, and unknown classes."""

import csv
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import images, members, write_cifar, write_image
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.mixture import GaussianMixture
from torch.nn import functional as F

from tta_plugins import Optim
from tta_plugins.methods.unient import UniEnt
from tta_plugins.metrics.scores import SCORES, Score, scores_of
from tta_plugins.records import predictions
from tta_plugins.run.loop import batches_missed


def submits(command):
    return command("submit", "logs", "--out", "a.zip").status == command("verify", "a.zip").status == 0


def test_calibration_error_by_hand():
    columns = {"label": np.array([0, 0, 0, 0, -2]), "vote": np.array([0, 1, 0, 0, 0])}
    columns["confidence"] = np.array([0.9, 0.92, 0.5, 1.0, 0.3], dtype=np.float32)
    expected = 100 * (abs(0.9 + 0.92 - 1) + abs(0.5 - 1) + 0) / 4
    assert scores_of(predictions.stored(columns), "vote")["ece"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("count", [20, 41, 500])
def test_auroc_and_false_positives_are_scikit_learns(count):
    generator = np.random.default_rng(count)
    known = generator.random(count) < 0.6
    energy = (generator.normal(size=count) + known).round(1)  # with ties
    found = scores_of({"label": np.where(known, 0, -2), "energy": energy}, "vote")
    false, true, _ = roc_curve(known, energy, drop_intermediate=False)
    assert found["auroc"] == pytest.approx(100 * roc_auc_score(known, energy))
    assert found["fpr95"] == pytest.approx(100 * false[np.argmax(true >= 0.95)])


def test_a_new_score_is_one_entry(demo, finish, command, monkeypatch):
    share_of_threes = Score("Threes", lambda columns, rule: float(np.mean(columns[rule] == 3)), always_shown=True)
    monkeypatch.setitem(SCORES, "threes", share_of_threes)
    run = finish(*demo("norm"))
    assert command("report", "logs", "--out", "out", "--no-plots").status == 0 and submits(command)
    assert all("Threes" in text for text in (run.out, Path("out/tables/table1.tex").read_text()))
    with open("out/report.csv") as file:
        assert float(list(csv.DictReader(file))[-1]["threes"]) == pytest.approx(
            np.mean(run.predictions["mean_logit"] == 3)
        )


def test_a_report_shows_calibration_and_passes(demo, finish, command):
    run = finish(*demo("roid"))
    assert run.predictions["confidence"].dtype == np.uint16
    outcome = command("report", "logs", "--out", "out", "--columns", "mean,ece,passes")
    ece = np.mean([domain["scores"]["ece"] for domain in run.record["domains"]])
    assert f"{ece:.2f} & {run.record['passes']['forward']:.2f}" in Path("out/tables/table1.tex").read_text()
    assert "ECE" in outcome.out and Path("out/plots/table1_reliability.pdf").exists()


def test_the_batches_that_a_step_misses():
    assert [batches_missed(*pair) for pair in ((1, 1), (2, 1), (2.4, 1), (3, 1 / 3), (5, 0.5))] == [0, 1, 2, 0, 2]


def test_under_a_time_limit_tent_learns_from_every_other_batch(demo, finish, command):
    words = ("TEST.BATCH_SIZE", 40, "OPTIM.LR", 0.05)
    timed = finish(*demo("tent", *words, "TEST.STREAM_SPEED", 1, "TEST.STREAM_COST", "passes"))
    assert timed.predictions["skipped"][::40].tolist() == [0, 1] * 5  # also across the two domains
    assert [domain["scores"]["adapted"] for domain in timed.record["domains"]] == pytest.approx([60, 40])
    untimed = finish(*demo("tent", *words))
    # Its second batch gets a plain pass of the weights after one step, which is what Tent itself would answer.
    assert np.array_equal(timed.predictions["confidence"][:80], untimed.predictions["confidence"][:80])
    assert not np.array_equal(timed.predictions["confidence"][80:120], untimed.predictions["confidence"][80:120])
    slow = finish(*demo("tent", *words, "TEST.STREAM_SPEED", 0.5, "TEST.STREAM_COST", "passes"))
    assert untimed.predicts_as(slow)
    assert command("report", "logs").out.count("differ in time limit") == 2 and submits(command)


def test_measured_time_decides_by_default(demo, finish, monkeypatch):
    ticks = iter(np.cumsum([0, 2.5, 0, 1, 0, 1, 0, 1] * 9))  # a step, the plain model, and two plain passes
    monkeypatch.setattr(
        "tta_plugins.run.loop.time", type("Clock", (), {"perf_counter": lambda: next(ticks), "monotonic": lambda: 0})
    )
    run = finish(*demo("tent", "TEST.BATCH_SIZE", 50, "TEST.STREAM_SPEED", 1))
    assert run.predictions["skipped"][::50].tolist() == [0, 1, 1, 0, 1, 1, 0, 1]


def test_held_out_classes_come_at_their_share_and_count_in_no_error(demo, finish, command):
    words = ("OPEN_SET.CLASSES", "0,9", "OPEN_SET.SHARE", 0.25, "CORRUPTION.TYPE", "clean")
    run = finish(*demo("source", *words))
    labels, (domain,) = run.predictions["label"], run.record["domains"]
    assert (labels[3::4] == -2).all() and (labels == -2).sum() == 50 and set(labels) == {-2, *range(8)}
    assert domain["error"] == pytest.approx(100 * (run.predictions["mean_logit"] != labels)[labels >= 0].mean())
    assert domain["error"] < 10 and "were trained on them" in run.record["warnings"][0]
    assert domain["scores"]["auroc"] == pytest.approx(100 * roc_auc_score(labels >= 0, run.predictions["energy"]))
    assert domain["scores"]["auroc"] > 70 and "FPR95" in run.out
    finish(*demo("eata", *words, "SOURCE.NUM_SAMPLES", 100))
    finish(*demo("source", *words[-2:]))
    assert "differ in unknown classes" in command("report", "logs").out and submits(command)


def test_a_folder_may_hold_classes_that_the_members_lack(finish):
    for number in range(12):
        write_image(Path(f"data/day/{'abcd'[number % 4]}/{number}.png"), number)
    run = finish("--cfg", "cfgs/folder/tent.yaml", "MODEL.MEMBERS", "python:helpers:three", "OPEN_SET.CLASSES", "b")
    with open(run.folder / "predictions.csv") as file:
        labelled = {row["image"][0]: row["label"] for row in csv.DictReader(file)}
    assert labelled == {"a": "a", "b": "", "c": "c", "d": "d"} and not run.record["warnings"]


def test_unknown_images_can_come_from_another_folder_under_the_same_shift(finish, refused, command):
    write_cifar(Path("data"))
    for number in range(5):
        write_image(Path(f"others/{number}.png"), number, (40, 40))
    words = ("--cfg", "cfgs/cifar10c/unient.yaml", "MODEL.MEMBERS", "python:helpers:network", "CORRUPTION.TYPE", "fog")
    words += ("OPEN_SET.SHARE", 0.5, "OPEN_SET.DATA_DIR")
    for severity in (3, 5):
        command("corrupt", "others", "--out", severity, "--corruptions", "fog", "--severities", severity, "--jobs", 1)
    assert "at severity 3, and the stream is at 5" in refused(*words, 3)
    assert "there is no others/fog" in refused(*words, "others")
    run = finish(*words, 5)
    assert run.predictions["label"].tolist() == [0, -2, 1, -2, 2, -2, 3, -2, 4, -2, 5] and submits(command)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("OPEN_SET.SHARE", 0.5), "needs unknown images"),
        (("OPEN_SET.CLASSES", "ten"), "Unknown class"),
        (("OPEN_SET.CLASSES", "0,1,2,3,4,5,6,7,8"), "at least two known"),
        (("SETTING", "offline", "TEST.STREAM_SPEED", 1), "takes neither"),
    ],
)
def test_mistakes_are_named(demo, refused, words, message):
    assert message in refused(*demo("source", *words))


@pytest.mark.parametrize("soft", [False, True])
def test_unient_takes_its_papers_step(soft):
    model, batch = members(1)[0], images(64)
    plain = deepcopy(model).train()
    UniEnt(model, unknown_weight=0.2, diversity_weight=0.7, soft=soft, optim=Optim("SGD", 0.1, momentum=0))(batch)
    cosines = F.cosine_similarity(plain[:-1](batch)[:, None], plain[-1].weight, dim=2).amax(1).detach()
    points = (1 - (cosines - cosines.min()) / (cosines.max() - cosines.min()))[:, None].double()
    mixture = GaussianMixture(2, random_state=0).fit(points)
    known = torch.tensor(mixture.predict_proba(points)[:, mixture.means_.argmin()])
    probs = plain(batch).softmax(1)
    each, mean = -(probs * probs.log()).sum(1), probs.mean(0)
    parts = (each * known, each * (1 - known)) if soft else (each[known > 0.5], each[known < 0.5])
    (parts[0].mean() - 0.2 * parts[1].mean() + 0.7 * (mean * mean.log()).sum()).backward()
    torch.testing.assert_close(model[1].bias, -0.1 * plain[1].bias.grad, atol=1e-5, rtol=0)
