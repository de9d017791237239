"""Does adapting help? Without labels, and with a few."""

import numpy as np
import pytest
import torch

from tta_plugins import UserError, adapt
from tta_plugins.core.monitor import sampled
from tta_plugins.data.digits import as_images
from tta_plugins.metrics import health
from tta_plugins.models.demo import demo_member
from tta_plugins.tasks.classification import paired_errors

pytestmark = pytest.mark.filterwarnings("ignore:The predictions have|Adapting probably|The images seem")


@pytest.fixture(scope="module")
def model(demo_cache):
    return demo_member("deep", demo_cache / "demo", None).network


def digits(corruption):
    found = as_images(corruption, 5, held_out=True)
    return torch.tensor(found.pixels).permute(0, 3, 1, 2) / 255, torch.tensor(found.labels)


def served(model, name, batch, size=50):
    method = adapt(model, name)
    return method, torch.cat([method(part) for part in batch.split(size)]).argmax(1)


def test_the_sample_meets_every_camera_whatever_the_batches():
    numbers = sampled(0, 1200)
    assert len(numbers) == 100 and np.bincount(np.array(numbers) % 4).min() > 12
    assert [number for first in range(0, 1200, 5) for number in sampled(first, first + 5)] == numbers


def test_harm_by_hand():
    source = health.Answers(np.array([0, 0, 1, 1]), np.full(4, 0.9), np.array([1, 1, 1, 1.0]))
    adapted = health.Answers(np.array([0, 0, 0, 1]), np.full(4, 0.8), np.array([2, 0, 5, 0.0]))
    narrowed = (6 / 12 - 4 / 12) / 0.5
    expected = 0.5 * (2 / 3 - 0.5) + 0.5 * 0.1 / 0.5 + 4 * narrowed / 4
    assert health.harm(adapted, source, 2, False) == pytest.approx(expected)
    assert health.harm(adapted, source, 2, True) == pytest.approx(expected + (2 / 3 - 0.5) / 0.55)


@pytest.mark.parametrize("name", ["tent", "roid"])
def test_the_verdict_follows_the_errors(model, name):
    batch, labels = digits("gaussian_blur")
    method, answers = served(model, name, batch)
    assert (answers == labels).sum() > (model(batch).argmax(1) == labels).sum() + 100
    assert method.health()["verdict"] == "helps"

    batch, labels = digits("clean")
    order = labels.argsort(stable=True)
    with pytest.warns(UserWarning, match="sorted by label"), pytest.warns(UserWarning, match="probably hurts"):
        method, answers = served(model, name, batch[order])
    assert (answers == labels[order]).sum() < (model(batch).argmax(1) == labels).sum() - 40
    assert method.health()["verdict"] == "hurts"


@pytest.mark.parametrize("corruption", ["contrast", "brightness"])
def test_mending_a_model_that_is_sure_of_one_wrong_class_does_not_hurt(model, corruption):
    batch, labels = digits(corruption)
    method, answers = served(model, "tent", batch)
    assert (answers == labels).sum() > (model(batch).argmax(1) == labels).sum() + 400
    assert method.health()["verdict"] != "hurts"


def test_the_source_has_no_verdict_and_its_own_confidence(model):
    batch = digits("contrast")[0][:100]
    health = served(model, "source", batch)[0].health()
    expected = 100 * model(batch).softmax(1).amax(1).mean().item()
    assert (health["verdict"], health["source_confidence"]) == ("unsure", pytest.approx(expected, abs=0.05))


def test_labelled_images_are_scored_alike_in_any_order_and_teach_nothing(model):
    batch, labels = digits("contrast")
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


def test_the_interval_covers_the_true_difference():
    generator, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        outcome = torch.tensor(generator.choice(4, 40, p=[0.7, 0.05, 0.15, 0.1]))  # who is wrong: none, one, both
        low, high = paired_errors(outcome % 2 == 1, outcome > 1)["interval"]
        covered += low <= -10 <= high
    assert 935 < covered < 985
