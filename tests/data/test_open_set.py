import csv
from pathlib import Path

import pytest
from helpers import write_cifar, write_image
from sklearn.metrics import roc_auc_score


def submits(command):
    return command("submit", "logs", "--out", "a.zip").status == command("verify", "a.zip").status == 0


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
