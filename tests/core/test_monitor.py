import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import corrupted_digits, write_image

from tta_plugins import UserError, adapt
from tta_plugins.core.monitor import sampled

pytestmark = pytest.mark.filterwarnings("ignore:The predictions have|Adapting probably|The images seem")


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


def served(model, name, batch, size=50):
    method = adapt(model, name)
    return method, torch.cat([method(part) for part in batch.split(size)]).argmax(1)


def test_the_sample_meets_every_camera_whatever_the_batches():
    numbers = sampled(0, 1200)
    assert len(numbers) == 100 and np.bincount(np.array(numbers) % 4).min() > 12
    assert [number for first in range(0, 1200, 5) for number in sampled(first, first + 5)] == numbers


@pytest.mark.parametrize("name", ["tent", "roid"])
def test_the_verdict_follows_the_errors(model, name):
    batch, labels = corrupted_digits("gaussian_blur")
    method, answers = served(model, name, batch)
    assert (answers == labels).sum() > (model(batch).argmax(1) == labels).sum() + 100
    assert method.health()["verdict"] == "helps"

    batch, labels = corrupted_digits("clean")
    order = labels.argsort(stable=True)
    with pytest.warns(UserWarning, match="sorted by label"), pytest.warns(UserWarning, match="probably hurts"):
        method, answers = served(model, name, batch[order])
    assert (answers == labels[order]).sum() < (model(batch).argmax(1) == labels).sum() - 30
    assert method.health()["verdict"] == "hurts"


@pytest.mark.parametrize("corruption", ["contrast", "brightness"])
def test_mending_a_model_that_is_sure_of_one_wrong_class_does_not_hurt(model, corruption):
    batch, labels = corrupted_digits(corruption)
    method, answers = served(model, "tent", batch)
    assert (answers == labels).sum() > (model(batch).argmax(1) == labels).sum() + 400
    assert method.health()["verdict"] != "hurts"


def test_the_source_has_no_verdict_and_its_own_confidence(model):
    batch = corrupted_digits("contrast")[0][:100]
    health = served(model, "source", batch)[0].health()
    expected = 100 * model(batch).softmax(1).amax(1).mean().item()
    assert (health["verdict"], health["source_confidence"]) == ("unsure", pytest.approx(expected, abs=0.05))


def test_labelled_images_are_scored_alike_in_any_order_and_teach_nothing(model):
    batch, labels = corrupted_digits("contrast")
    method, _ = served(model, "tent", batch[:400])
    before, order = method.predict(batch[:50]), labels[400:460].argsort()
    found = method.compare(batch[400:460], labels[400:460].tolist())
    assert found == method.compare(batch[400:460][order], labels[400:460][order])
    assert found["source_error"] == pytest.approx(100 * (model(batch).argmax(1) != labels)[400:460].float().mean())
    assert found["error"] < 15 and found["interval"][0] < found["difference"] < found["interval"][1] < 0
    assert found["verdict"] == "helps" and before.equal(method.predict(batch[:50]))
    threes = 400 + (labels[400:] == 3).nonzero()[:, 0]
    assert method.compare(batch[threes], labels[threes])["error"] < 25  # on their own statistics, most would be wrong
    for wrong, message in (
        (labels[:5], "class numbers of shape"),
        (labels[:6] + 10, "from 0 to 9"),
        ("abc", "numbers"),
    ):
        with pytest.raises(UserError, match=message):
            method.compare(batch[:6], wrong)
