import numpy as np
import pytest
import torch
from sklearn.metrics import cohen_kappa_score

from tta_plugins import UserError
from tta_plugins.metrics import health
from tta_plugins.metrics.health import require_class_order
from tta_plugins.tasks.classification import Classification, paired_errors

pytestmark = pytest.mark.filterwarnings("ignore:The predictions have|Adapting probably|The images seem")


def test_kappa_is_scikit_learns():
    members = np.random.default_rng(0).choice(3, (200, 1), p=[0.7, 0.2, 0.1]).repeat(3, 1)
    members[:60, 1], members[150:, 2] = 0, 2
    pairs = [cohen_kappa_score(members[:, a], members[:, b]) for a, b in ((0, 1), (0, 2), (1, 2))]
    assert health.kappa(members) == pytest.approx(np.mean(pairs)) and health.kappa(members[:, :1]) is None


@pytest.mark.parametrize(("classes", "fine", "collapsed"), [(2, 0.9, 0.95), (10, 0.4, 0.5), (1000, 0.3, 0.35)])
def test_collapse_by_the_share_of_one_class(classes, fine, collapsed):
    def stream(share):
        return np.where(np.arange(2000) < 2000 * share, 0, 1 + np.arange(2000) % (classes - 1))

    threshold = Classification().collapse_threshold(classes)
    assert [health.has_collapsed(stream(share), classes, threshold) for share in (fine, collapsed)] == [False, True]


def test_the_check_of_the_class_order_scales_to_many_classes():
    labels = np.arange(400_000) // 4
    require_class_order("here", labels, labels, "")
    with pytest.raises(UserError, match="Label 0 is mostly predicted as 1"):
        require_class_order("here", (labels + 1) % 100_000, labels, "")


def test_harm_by_hand():
    source = health.Answers(np.array([0, 0, 1, 1]), np.full(4, 0.9), np.array([1, 1, 1, 1.0]))
    adapted = health.Answers(np.array([0, 0, 0, 1]), np.full(4, 0.8), np.array([2, 0, 5, 0.0]))
    narrowed = (6 / 12 - 4 / 12) / 0.5
    expected = 0.5 * (2 / 3 - 0.5) + 0.5 * 0.1 / 0.5 + 4 * narrowed / 4
    assert health.harm(adapted, source, 2, False) == pytest.approx(expected)
    assert health.harm(adapted, source, 2, True) == pytest.approx(expected + (2 / 3 - 0.5) / 0.55)


def test_the_interval_covers_the_true_difference():
    generator, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        outcome = torch.tensor(generator.choice(4, 40, p=[0.7, 0.05, 0.15, 0.1]))  # who is wrong: none, one, both
        low, high = paired_errors(outcome % 2 == 1, outcome > 1)["interval"]
        covered += low <= -10 <= high
    assert 935 < covered < 985
