import numpy as np
import pytest
import torch

from tta_plugins.methods.clesp_plus.candidates import CANDIDATES, GIVEN, SOURCE
from tta_plugins.methods.clesp_plus.selection import Selection, summarise, weighted_mean

EVEN = torch.arange(192) % 10


def sure_of(labels, classes=10):
    return 30 * torch.eye(classes)[labels]


def decided(logits, head_start="none"):
    """`logits` are those of every candidate, or by candidate."""
    selection = Selection(30.0)
    for name in CANDIDATES:
        own = logits[name] if isinstance(logits, dict) else logits
        selection.add(0, name, len(own), summarise(own[None]).double().numpy())
    selection.decide(0, 192, head_start)
    return selection


def score_of(logits):
    return decided(logits).choice(0).scores[SOURCE]


def test_the_score_by_hand():
    on_one_image, by_chance = (0.82 + 0.58) / 2, 0.6**2 + 0.4**2
    expected = (on_one_image - by_chance) / (1 - by_chance)
    assert score_of(torch.tensor([[0.9, 0.1], [0.3, 0.7]]).log()) == pytest.approx(expected, abs=1e-3)


def test_among_many_classes_crowded_answers_lose_to_even_ones_that_are_less_sure():
    crowded = score_of(30 * torch.eye(1000)[torch.arange(200) % 20])
    assert crowded == pytest.approx(1 - 0.15 * np.log(10), abs=1e-3) and score_of(11 * torch.eye(1000)[:200]) > crowded


def test_one_odd_answer_does_not_lift_a_collapsed_candidate():
    assert score_of(sure_of((torch.arange(192) == 5).long())) == pytest.approx(2 * 191 / 192**2 / 0.1, abs=1e-3)


def test_the_source_starts_ahead_where_the_others_are_in_doubt_among_few_classes():
    """Votes of 3 to 1 agree in 5 of 8 draws, and by chance in 4: a score of 0.25."""
    scores = decided(np.log(3) * torch.eye(2)[EVEN % 2], "classes").choice(0).scores
    assert scores[SOURCE] - scores["restored"] == pytest.approx(0.75**2 / 2, abs=5e-3)


@pytest.mark.parametrize(("odds", "source_answers"), [(3, True), (99, False)])
def test_a_multi_label_source_is_left_only_for_a_candidate_that_is_sure(odds, source_answers):
    """The source has the score 0, as where all images share their labels. Odds of 3 give 0.25, and of 99 give 0.96."""
    logits = dict.fromkeys(CANDIDATES, np.log(odds) * torch.eye(2)[EVEN % 2]) | {SOURCE: sure_of(0 * EVEN, 2)}
    expected = {SOURCE} if source_answers else set(CANDIDATES) - {SOURCE}
    assert set(decided(logits, "labels").weights(0)) == expected


def test_the_tapered_candidate_starts_ahead_where_it_sees_uneven_classes():
    """Among 192 images of two classes, 95 of the 191 others share an image's class."""
    logits = dict.fromkeys(CANDIDATES, sure_of(EVEN % 2)) | {SOURCE: sure_of(0 * EVEN + 5)}
    selection = decided(logits, "classes")
    scores = selection.choice(0).scores
    assert scores[GIVEN] - scores["restored"] == pytest.approx(0.12 * (95 / 191 - 0.1) / 0.9, abs=1e-4)
    assert list(selection.weights(0)) == [GIVEN]


@pytest.mark.parametrize(("source_class", "gain"), [(0, (10 * 0.8 - 1) / 9), (5, 0)])
def test_a_source_on_one_class_gains_only_if_adapting_finds_that_class_too(source_class, gain):
    logits = dict.fromkeys(CANDIDATES, sure_of((torch.arange(200) % 5 == 0).long()))  # four in five are of class 0
    selection = decided(logits | {SOURCE: sure_of(torch.full([200], source_class))}, "classes")
    assert selection.choice(0).scores[SOURCE] == pytest.approx(gain, abs=1e-4)


def test_a_segmenters_source_answers_alone_unless_it_is_beaten():
    assert list(decided(sure_of(EVEN), "pixels").weights(0)) == [SOURCE]


def test_all_candidates_answer_a_conditions_first_images_and_then_one_in_twelve():
    assert (Selection(30.0).probes(0, 200), decided(sure_of(EVEN)).probes(0, 120)) == (200, 10)
    assert decided(sure_of(EVEN)).probes(1, 120) == 120


def test_each_image_gets_the_mean_of_those_that_answered_it():
    outputs = {"a": torch.ones(3, 1), "b": torch.full((1, 1), 5.0), "ruled out": torch.full((2, 1), 99.0)}
    assert weighted_mean(outputs, {"a": 1, "b": 1 / 3})[:, 0].tolist() == pytest.approx([2, 1, 1])
