"""From unlabelled images to one ordinary module."""

import weakref
from copy import deepcopy

import pytest
import torch
from helpers import (
    corrupted_digits,
    error_of,
    images,
    members,
    network,
    unchanged,
    weights,
)
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from tta_plugins import UserError, distil
from tta_plugins.core.augment import shifted_view
from tta_plugins.data.digits import digits
from tta_plugins.methods.clesp_distil import CLESPDistil
from tta_plugins.models.demo import demo_member


@pytest.fixture
def models(demo_cache):
    torch.manual_seed(0)
    return [demo_member(name, demo_cache / "demo", None).network for name in ("narrow", "deep")]


def test_a_shuffling_loader_teaches_an_ordinary_copy_of_the_student(models):
    before = weights(models[0])
    loader = DataLoader(TensorDataset(*corrupted_digits("gaussian_blur", held_out=False)), batch_size=7, shuffle=True)
    with torch.no_grad():
        small = distil(models, loader)
    assert (
        error_of(small, *corrupted_digits("gaussian_blur")) < 8
        and error_of(models[0], *corrupted_digits("gaussian_blur")) > 25
    )
    assert unchanged(models[0], before) and type(small) is type(models[0]) and not small.training
    assert small.state_dict().keys() == before.keys() and not torch.equal(small[0].weight, before["0.weight"])
    assert not any("forward" in vars(layer) for layer in small.modules())


def test_the_student_may_be_any_module_and_the_batches_normalised(models):
    student, batch = deepcopy(models[0]), corrupted_digits("contrast", held_out=False)[0]
    for model in (student, models[1]):
        model[0].weight.data /= 2  # so that it takes images that are doubled
    small = distil(models[1], (2 * batch).split(100), student, normalised=(0.0, 0.5), epochs=3)
    assert error_of(lambda x: small(2 * x), *corrupted_digits("contrast")) < 12


def test_a_student_that_gains_nothing_comes_back_unchanged(models):
    with pytest.warns(UserWarning, match="comes back unchanged"):
        small = distil(models[0], corrupted_digits("clean", held_out=True)[0].split(64), epochs=1, lr=1.0)
    assert unchanged(small, weights(models[0]))


def test_the_teacher_is_asked_about_each_image_once_in_whatever_order():
    method, asked, batch = CLESPDistil(members(2)), [], images(40)
    method.teacher.members[0].register_forward_hook(lambda _, given, logits: asked.append(len(logits)))
    first = method.targets(batch)
    asked.clear()
    assert torch.equal(method.targets(batch.flip(0)), first.flip(0)) and not asked


@pytest.mark.filterwarnings("ignore:On .* held-out images")
def test_batches_are_not_kept():
    alive, counts = weakref.WeakSet(), []

    class Batches:
        def __iter__(self):
            for seed in range(6):
                counts.append(len(alive))
                alive.add(batch := images(64, seed))
                yield batch

    distil(members(1), Batches(), epochs=2)
    assert max(counts) == 1 and len(counts) == 6 + 12  # a first look, and two epochs


def test_the_students_view_moves_whole_pixels():
    batch = torch.arange(64.0).view(1, 1, 8, 8).repeat(50, 1, 1, 1)
    centres = shifted_view(batch, flip=False)[:, 0, 3, 3]
    assert set(centres.tolist()) == {27 + 8 * down + across for down in (-1, 0, 1) for across in (-1, 0, 1)}


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        (iter([images()]), {}, "again and again"),
        (images(), {}, "again and again"),
        ([], {}, "too few"),
        ([images(5)], {}, "too few"),
        ([images() * torch.nan], {}, "NaN"),
        ([images()[:, :2]], {}, "fails on images of shape"),
        ([images()], {"student": 2}, "from 0 to 1"),
        ([images()], {"student": network(3)}, "has 3 classes"),
        ([images()], {"epochs": 0}, "at least 1"),
    ],
)
def test_mistakes_are_named(batches, options, message):
    with pytest.raises(UserError, match=message):
        distil(members(2), batches, **options)


def test_offline_every_member_gains(demo, finish):
    run = finish(*demo("clesp_distil", "CORRUPTION.TYPE", "contrast", "CORRUPTION.NUM_EX", 800))
    (domain,) = run.record["domains"]
    assert max(domain["member_errors"]) < 20 < 50 < min(domain["source_member_errors"])
    assert run.record["labels_used"] == 0


def test_distil_takes_a_loader_of_dicts_without_a_length(model):
    clean, labels = digits(held_out=True)

    class Shards(IterableDataset):
        def __iter__(self):
            return ({"pixel_values": 0.4 + 0.15 * image, "label": 0} for image in clean)

    student = distil(model, DataLoader(Shards(), batch_size=50), epochs=2)
    assert error_of(student, 0.4 + 0.15 * clean, labels) < 20
