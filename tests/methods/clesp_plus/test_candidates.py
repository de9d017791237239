import numpy as np
import pytest
import torch
from helpers import images
from scipy import fft
from torch import nn

from tta_plugins.methods.clesp_plus.candidates import DESPECKLED, GIVEN, RESTORED, SOURCE, Blend, Candidates, restored
from tta_plugins.models import filters


def natural_images(strength):
    """Images whose every DCT coefficient has `strength` times the natural amplitude, around mid grey."""
    frequency = np.maximum(np.hypot(*np.mgrid[:12, :16]), 1)
    amplitude = np.sqrt(12 * 16 * np.array([0.016, 0.001, 0.0002])[:, None, None] / frequency**2.15)
    coefficients = strength * amplitude * np.random.default_rng(0).choice([-1, 1], (32, 3, 12, 16))
    coefficients[..., 0, 0] = 0
    return torch.tensor(0.5 + fft.idctn(coefficients, axes=(1, 2, 3), norm="ortho"), dtype=torch.float32)


@pytest.mark.parametrize(("given", "expected"), [(1, 1), (0.2, 1), (0.05, 0.4)])  # the gain stops at 8
def test_the_natural_spectrum_restores_lost_contrast(given, expected):
    view, _ = restored(natural_images(given).clamp(0, 1))
    torch.testing.assert_close(view, filters.smoothed(natural_images(expected).clamp(0, 1)), atol=0.03, rtol=0)


@pytest.mark.parametrize(
    ("candidate", "blend", "alphas"),
    [
        (SOURCE, Blend(learned=1), [0, 0, 0]),
        (GIVEN, Blend(), [1, 0.75, 0.5, 0.25, 0, 0]),
        (GIVEN, Blend(tapers=False), [0.35] * 12),
        (RESTORED, Blend(), [0.35] * 12),
        (RESTORED, Blend(learned=0.5), [0.525] * 12),
        (GIVEN, Blend(learned=1), [0.7] * 12),
        (GIVEN, Blend(early_only=True), [1, 0.75, 0, 0, 0, 0]),
        (RESTORED, Blend(early_only=True), [4 / 6, 4 / 6, 0, 0, 0, 0]),
        (DESPECKLED, Blend(), [0.8] * 5),
    ],
)
def test_the_alphas_by_layer(candidate, blend, alphas):
    assert blend.alphas(candidate, len(alphas)) == pytest.approx(alphas)


def test_statistics_are_blended_by_alpha():
    layer, batch = nn.BatchNorm1d(1).eval(), torch.tensor([[1.0], [5.0]]).repeat(16, 1)  # mean 3 and variance 4
    candidates = Candidates([nn.Sequential(layer, *(nn.BatchNorm1d(1) for _ in range(11)))], views=[])
    with candidates.answering(0, RESTORED, Blend(), batch) as view:
        torch.testing.assert_close(layer(view), (batch - 3 * 0.35) / (1 + 3 * 0.35) ** 0.5, atol=1e-4, rtol=0)


def test_single_images_of_two_conditions_each_get_the_statistics_of_their_own():
    member, batches = nn.BatchNorm2d(3).eval(), {0: images(8), 1: 0.5 + 0.1 * images(8, seed=1)}
    candidates, last = Candidates([member], views=[]), {}
    for place in range(8):
        for condition, batch in batches.items():
            with candidates.answering(condition, GIVEN, Blend(), batch[[place]]) as view:
                last[condition] = member(view)
    for condition, batch in batches.items():
        expected = nn.functional.batch_norm(batch, None, None, training=True)[-1:]
        torch.testing.assert_close(last[condition], expected, atol=1e-3, rtol=0)
