import numpy as np
import pytest
import torch
from helpers import images, members, unchanged, weights
from scipy import special
from torch import nn

from tta_plugins import CLESPPlus, Optim

ALWAYS = dict(watch_skew=False, sharpness=0, passes=3)  # it then learns from every 64 images


def test_trains_norm_layers_only_and_works_at_any_image_size():
    networks = members()
    before = weights(networks[0][0]), weights(networks[0][1])
    CLESPPlus(networks, **ALWAYS)(images(64, side=21)[..., :13])
    assert unchanged(networks[0][0], before[0]) and not unchanged(networks[0][1], before[1])


def test_one_step_against_finite_differences():
    """One member whose logits are 4 x (LayerNorm of two pixels), under SGD, with every candidate alike."""
    gaps = np.r_[np.linspace(0.2, 0.3, 40), -np.linspace(0.211, 0.289, 24)]  # of one condition
    batch = torch.tensor(0.5 + np.outer(gaps / 2, [1, -1]), dtype=torch.float32).view(64, 1, 1, 2)
    member = nn.Sequential(nn.Flatten(), nn.LayerNorm(2, eps=1.0), nn.Linear(2, 2, bias=False))
    member[2].weight.data = 4 * torch.eye(2)
    switches = dict(filtered_views=False, augment=False, use_mixture=False, pull=0)
    CLESPPlus([member], Optim("SGD", 0.1, momentum=0), **ALWAYS, **switches)(batch)

    normalised = np.outer(gaps / 2 / np.sqrt(gaps**2 / 4 + 1), [1, -1])
    target = special.softmax(4 * normalised, 1)
    certainty, diversity = (target * np.log(target)).sum(1), -1 / np.linalg.norm(target, axis=1)
    certainty, diversity = ((each - each.min()) / np.ptp(each) for each in (certainty, diversity))
    sample_weights = np.exp(3 * certainty * diversity) * (diversity > np.median(diversity))

    def loss(scale_and_shift):
        probs = special.softmax(4 * (normalised * scale_and_shift[:2] + scale_and_shift[2:]), 1)
        likelihood_ratio = -(probs * np.log(probs / (1 - probs) + 1e-5)).sum(1)
        consistency = -(target * np.log(probs) + probs * np.log(target)).sum(1) / 2
        return (sample_weights * (likelihood_ratio + consistency)).mean()

    start = np.array([1.0, 1, 0, 0])
    gradient = np.array([loss(start + step) - loss(start - step) for step in 1e-5 * np.eye(4)]) / 2e-5
    learned = torch.cat([member[1].weight, member[1].bias]).detach()
    np.testing.assert_allclose(learned - start, -0.1 * np.sqrt(32 / 400) * gradient, rtol=0.01)


def test_the_pull_takes_its_share_of_the_way_back():
    shifts = []
    for pull in (0, 0.5):
        networks = members()
        CLESPPlus(networks, augment=False, pull=pull, **ALWAYS)(images(64))
        shifts.append(networks[0][1].bias)  # which starts at zero
    assert shifts[0].abs().min() > 0
    torch.testing.assert_close(shifts[1], shifts[0] / 2, atol=0, rtol=1e-4)


@pytest.mark.parametrize("watching", [True, False])
def test_nothing_is_learned_from_few_classes(watching):
    networks = members()
    for member in networks:
        member[-1].bias.data[0] += 100
    before = weights(networks[0])
    CLESPPlus(networks, **ALWAYS | {"watch_skew": watching})(images(64))
    assert unchanged(networks[0], before) == watching
