import io

import numpy as np
import pytest
import torch
from helpers import error, serve, unchanged, weights
from scipy import stats
from torch import nn
from torch.utils._pytree import tree_leaves

from tta_plugins import adapt, distil
from tta_plugins.data.digits import digits
from tta_plugins.methods.clesp_plus.mixture import Mixture, Strength, discriminant, principal_axes
from tta_plugins.methods.clesp_plus.selection import Evidence

pytestmark = pytest.mark.filterwarnings("ignore:The predictions have collapsed")
CLEAN, LABELS = digits(held_out=True)


def test_the_discriminant_is_the_log_density_of_gaussians_with_one_shrunk_covariance():
    points, labels = np.random.default_rng(0).normal(size=(90, 4)), np.arange(90) % 3
    means = np.stack([points[labels == label].mean(0) for label in range(3)])
    covariance = np.cov((points - means[labels]).T, bias=True)
    covariance = 0.7 * covariance + 0.3 * np.trace(covariance) / 4 * np.eye(4)
    expected = np.stack([stats.multivariate_normal(mean, covariance).logpdf(points) for mean in means], axis=1)
    weight, bias = discriminant(torch.tensor(points).float(), torch.eye(3)[labels])
    ours = points @ weight.numpy() + bias.numpy()
    np.testing.assert_allclose(ours - ours[:, :1], expected - expected[:, :1], atol=1e-4)


def test_the_axes_span_the_principal_components():
    points = torch.randn(200, 20, generator=torch.Generator().manual_seed(0)) * torch.tensor([5.0] * 3 + [1] * 17)
    overlap = principal_axes(points, 3).T @ torch.linalg.svd(points).Vh[:3].T
    assert torch.linalg.svdvals(overlap).min() > 0.999


@pytest.mark.parametrize(
    ("evidence", "has_encoder", "strength"),
    [
        (Evidence(10, 0.01, 0.9, 0.01, 0.9, 1.0), False, (0, 1)),  # a sound source among even classes
        (Evidence(10, 0.3, 0.9, 0.3, 0.9, 1.0), False, (0, 0)),  # and among uneven ones
        (Evidence(10, 0.3, 0.9, 0.3, 0.9, 1.0), True, (0, 0.4)),
        (Evidence(7, 0.15, 0.6, 0.4, 0.45, 0.0), False, (1, 1 / 0.7)),  # a source that fails
        (Evidence(7, 0.15, 0.6, 0.4, 0.575, 0.5), False, (0.25, 0.25 / 0.7)),  # one that is in doubt
        (Evidence(7, 0.15, 0.6, 0.4, 0.575, 0.5), True, (1, 1 / 0.7)),
        (Evidence(2, 0.5, 0.6, 1.0, 0.0, 0.0), False, (0, 0)),  # two classes
    ],
)
def test_when_the_corrections_act(evidence, has_encoder, strength):
    assert Strength.of(evidence, has_encoder) == pytest.approx(strength)


def test_a_correction_keeps_each_images_energy_and_memory_stays_flat():
    mixture, generator = Mixture(), torch.Generator().manual_seed(0)
    for _ in range(6):
        logits, features = torch.randn(256, 1, 5, generator=generator), torch.randn(256, 8, generator=generator)
        corrected = mixture.correct(0, features, logits, Strength(1, 1))
    torch.testing.assert_close(corrected.logsumexp(2), logits.logsumexp(2))
    assert not corrected.allclose(logits) and len(mixture.seen.rows[0].features) == 1024


@pytest.fixture
def biased(model):
    """As under a natural shift: its features still tell the classes apart, and its head is unsure and often wrong."""
    head, noise = model[-1], torch.randn(model[-1].weight.shape, generator=torch.Generator().manual_seed(0))
    head.weight.data = (head.weight + 1.5 * head.weight.std() * noise) / 5
    head.bias.data = torch.zeros(10)
    return model


def pixels():
    return nn.Sequential(nn.AvgPool2d(2), nn.Flatten())


@pytest.mark.parametrize("options", [{}, {"encoder": pixels()}], ids=["own features", "encoder"])
def test_it_corrects_a_biased_head_and_teaches_that_to_the_export(biased, options):
    without, method = adapt(biased, use_mixture=False), adapt(biased, **options)
    plain, corrected = (error(serve(each, CLEAN[:640]), LABELS[:640]) for each in (without, method))
    assert corrected < plain - 3
    exports = [each.export(view=False) for each in (without, method)]
    assert type(exports[1]) is type(biased) and not exports[1][-1].weight.equal(biased[-1].weight)
    before, after = (error(serve(each, CLEAN[640:]), LABELS[640:]) for each in exports)
    assert after < before - 6


def test_distil_takes_an_encoder(biased):
    student = distil(biased, CLEAN[:640].split(64), encoder=pixels(), epochs=3, lr=5e-3)
    assert error(serve(student, CLEAN[640:]), LABELS[640:]) < error(serve(biased, CLEAN), LABELS) - 3


def test_a_rare_class_is_left_alone(model):
    rows = torch.cat([(LABELS < 2).nonzero()[:, 0], (LABELS > 1).nonzero()[:16, 0]])
    stream = CLEAN[rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]]
    assert serve(adapt(model), stream).equal(serve(adapt(model, use_mixture=False), stream))


def test_a_model_without_a_head_goes_on_without_it():
    class Headless(nn.Sequential):
        def forward(self, batch):
            return 2 * super().forward(batch)

    model = Headless(nn.Conv2d(3, 10, 16), nn.GroupNorm(1, 10), nn.Flatten())
    method = adapt(model)
    assert method(CLEAN[:64]).shape == (64, 10) and method.method.mixture.fits.rows[0].weight is None


def test_the_encoder_stays_frozen_and_out_of_the_state_and_so_do_its_features(model):
    encoder = nn.Sequential(nn.Conv2d(3, 37, 16), nn.BatchNorm2d(37), nn.Flatten())
    method, before = adapt(model, encoder=encoder), weights(encoder)
    serve(method, CLEAN[:256])
    assert encoder.training and unchanged(method.method.encode.held[0], before)
    assert all(37 not in each.shape for each in tree_leaves(method.state_dict()) if torch.is_tensor(each))
    torch.save(method, saved := io.BytesIO())
    assert not torch.load(io.BytesIO(saved.getvalue()), weights_only=False).method.mixture.seen.rows
