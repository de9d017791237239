import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    images,
)
from sklearn.metrics import roc_auc_score, roc_curve

from tta_plugins.data.batches import Samples
from tta_plugins.data.images import ArrayImages
from tta_plugins.metrics.scores import SCORES, Score, scores_of
from tta_plugins.tasks.classification import Classification
from tta_plugins.tasks.task import Scoring


def submits(command):
    return command("submit", "logs", "--out", "a.zip").status == command("verify", "a.zip").status == 0


def test_calibration_error_by_hand():
    columns = {"label": np.array([0, 0, 0, 0, -2]), "vote": np.array([0, 1, 0, 0, 0])}
    columns["confidence"] = np.array([0.9, 0.92, 0.5, 1.0, 0.3], dtype=np.float32)
    expected = 100 * (abs(0.9 + 0.92 - 1) + abs(0.5 - 1) + 0) / 4
    assert scores_of(Classification().stored(columns), "vote")["ece"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("count", [20, 41, 500])
def test_auroc_and_false_positives_are_scikit_learns(count):
    generator = np.random.default_rng(count)
    known = generator.random(count) < 0.6
    energy = (generator.normal(size=count) + known).round(1)  # with ties
    found = scores_of({"label": np.where(known, 0, -2), "energy": energy, "vote": np.zeros(count, int)}, "vote")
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


def test_scores_of_unknown_classes_keep_their_ranking_or_are_left_out():
    labels = np.r_[np.zeros(50, int), np.full(50, -2)]
    margins = 30 + torch.randn(100, generator=torch.Generator().manual_seed(0)) + torch.tensor(labels == 0)
    logits = torch.stack([margins, 0 * margins], 1)[None]  # every probability rounds to 1
    samples = Samples.of(ArrayImages(np.zeros((100, 1, 1), np.uint8), labels), np.arange(100))
    scorer = Classification().scorer(samples, Scoring("mean_logit", members=1, classes=2))
    scorer.add(logits.log_softmax(2), images(100))
    scores = Classification().summarise(scorer.columns(), "mean_logit")["scores"]
    assert "auroc" not in scores and "fpr95" not in scores
    assert scores["auroc_confidence"] == pytest.approx(100 * roc_auc_score(labels == 0, margins))


def test_diagnostics_by_hand():
    # Two members, two samples of class 0. They agree on the first, rightly, and split on the second.
    probs = np.array([[[0.9, 0.1], [0.6, 0.4]], [[0.7, 0.3], [0.2, 0.8]]])
    samples = Samples.of(ArrayImages(np.zeros((2, 1, 1), np.uint8), [0, 0]), np.arange(2))
    scorer = Classification().scorer(samples, Scoring("vote", members=2, classes=2))
    scorer.add(torch.tensor(probs).log(), torch.zeros(2, 3, 1, 1))
    found = Classification().summarise(scorer.columns(), "vote")
    assert (found["error"], found["member_errors"]) == (50, [0, 50])
    assert found["diagnostics"].pop("teacher_share") == [100, 0]
    expected = {
        "clesp_loss": -(probs[0, 0] * np.log(probs[:, 0])).sum() / 2,
        "member_entropy": -(probs * np.log(probs)).sum() / 4,
        "tie_rate": 50,
        "agreement": 50,
        "accuracy": 50,
        "cross_entropy": -np.log([0.9, 0.2]).mean(),
        "member_cross_entropy": -np.log(probs[:, :, 0]).mean(),
        "mean_member_error": 25,
        "diversity": -25,
        "calibration_error": (10 + 80) / 2,
    }
    assert found["diagnostics"] == pytest.approx(expected, rel=1e-4)
