import numpy as np
import pytest

from tta_plugins.methods.clesp_plus.class_order import ClassOrder

EVEN = np.arange(200) % 10


def shuffled(labels):
    return np.random.default_rng(0).permutation(labels)


def orders(labels, batch):
    order, found = ClassOrder(), []
    for part in np.split(np.eye(10)[labels], len(labels) // batch):
        order.log_prior(part, [0] * batch)
        found.append(order.is_correlated)
    return found


@pytest.mark.parametrize("batch", [1, 50])
@pytest.mark.parametrize("labels", [EVEN, EVEN % 3, 1 * (EVEN == 0), 0 * EVEN], ids=["even", "few", "rare", "one"])
def test_neither_few_classes_nor_collapse_pass_for_order(labels, batch):
    assert not any(orders(shuffled(np.tile(labels, 3)), batch))


def test_a_stream_is_ordered_from_its_first_change_of_class_through_long_runs_until_it_is_shuffled():
    stream = np.concatenate([np.arange(3).repeat(1000), shuffled(np.tile(EVEN, 5))])
    assert orders(stream, 200) == [False] * 5 + [True] * 11 + [False] * 4


def test_a_change_of_candidate_is_no_change_of_class():
    probs = np.eye(2)[[0] * 100 + [1] * 100]
    assert ClassOrder().log_prior(probs, [0] * 100 + [1] * 100) is None
    assert ClassOrder().log_prior(probs, [0] * 200) is not None


def test_in_runs_the_prior_is_the_neighbours_mean_with_an_even_mix_as_one_more():
    prior = np.exp(ClassOrder().log_prior(np.eye(2)[[1] * 50 + [0] * 49 + [1]], [0] * 100)[-1])
    assert prior / prior.sum() == pytest.approx([8.5 / 9, 0.5 / 9])


@pytest.mark.parametrize(("rare", "is_even"), [(100, True), (65, False), (10, False)])
def test_shuffled_uneven_classes_are_seen_and_give_no_prior(rare, is_even):
    order = ClassOrder()
    assert order.log_prior(np.eye(2)[shuffled(1 * (np.arange(200) < rare))], [0] * 200) is None
    assert order.is_even == is_even
