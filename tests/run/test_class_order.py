import numpy as np
import pytest
from helpers import write_colours
from torch import nn

from tta_plugins.metrics.health import require_class_order

SOURCE = ("--cfg", "cfgs/folder/source.yaml", "MODEL.MEMBERS")
THREE = (*SOURCE, "python:helpers:three")


def by_colour():
    """Its classes are red, green and blue."""
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def said(run):
    return " ".join(run.record["warnings"])


def test_a_permutation_that_explains_the_errors_is_refused(finish, refused):
    write_colours()
    words = (*SOURCE, "python:test_class_order:by_colour")
    assert "the error would be 0.0%" in refused(*words)
    run = finish(*words, "CORRUPTION.CLASSES", "red,green,blue")
    assert run.record["mean_error"] == 0 and not said(run)


@pytest.mark.parametrize(("classes", "count"), [(2, 40), (10, 30), (1000, 500), (10, 2000)])
def test_errors_at_random_are_not_taken_for_a_permutation(classes, count):
    for seed in range(5):
        assert require_class_order("", *np.random.default_rng(seed).integers(classes, size=(2, count)), "") is None


def test_class_folders_in_the_place_of_domains_are_refused(refused):
    write_colours("data")
    assert "look like classes" in refused(*THREE)
