"""ASR, PeTTA and ReservoirTTA, each beside a plain loop that follows its authors' description."""

import math
from copy import deepcopy

import pytest
import torch
from helpers import images, members
from torch.nn import functional as F

from tta_plugins import Optim
from tta_plugins.methods import ASR, EATA, ROID, PeTTA, Reservoir, petta

SGD = Optim("SGD", 0.1, momentum=0.0)


def test_asr_is_roid_until_it_resets_and_then_returns_the_last_layers_to_the_source():
    plain, source = ROID(members(1)[0], SGD, consistency=False), members(1)[0][1]
    ours = ASR(members(1)[0], SGD, consistency=False, first_spread=0.1, gap_weight=0, resets="model")
    for seed in range(2):
        torch.testing.assert_close(ours(images(seed=seed)), plain(images(seed=seed)))
    ours.progress = ours.progress._replace(running_entropy=math.log(10))  # which no batch reaches
    before = [weight.detach().clone() for weight in ours.optimizer.trained]
    ours(images(seed=2)), plain(images(seed=2))
    scale, shift = ours.optimizer.trained
    assert scale.allclose(plain.optimizer.trained[0]) and shift.equal(source.bias) and not before[1].equal(shift)
    assert ours.progress.steps == 0 and not ours.mean_probs.started


def test_by_default_asrs_reset_moves_the_weights_that_it_is_pulled_towards():
    options = dict(consistency=False, source_momentum=0.5, first_spread=1, gap_weight=0, penalty=0)
    ours, source = ASR(members(1)[0], SGD, **options), members(1)[0][1]
    ours(images())  # it resets at once
    scale, shift = (weight.detach().clone() for weight in ours.optimizer.trained)
    assert not scale.allclose(source.weight) and not shift.allclose(source.bias)
    resumed = ASR(members(1)[0], SGD, **options)
    resumed.load_state_dict(ours.state_dict())
    resumed.ensemble_weights()
    torch.testing.assert_close(resumed.optimizer.trained, [scale, (shift + source.bias) / 2])


def test_asrs_penalty_is_the_mean_squared_gradient_around_the_mean_weights():
    ours = ASR(members(1)[0], SGD, consistency=False, source_momentum=1, first_spread=1, most_kept=1, gap_weight=0)
    plain = ROID(members(1)[0], SGD, consistency=False, source_momentum=1)
    ours(images()), plain(images())  # it resets at once, and keeps all weights
    moved = plain.optimizer.trained[1].detach().clone()  # from a shift of 0, by a step of 0.1
    plain.mean_probs.started.fill_(False)
    ours.progress, ours.penalty = ours.progress._replace(changed=0.5), 400
    ours(images(seed=1)), plain(images(seed=1))
    expected = -0.1 * 400 * 0.5**2 * 2 * (moved / 0.1) ** 2 * moved
    torch.testing.assert_close(ours.optimizer.trained[1] - plain.optimizer.trained[1], expected, rtol=0.01, atol=1e-6)


def test_pettas_drift_and_step(monkeypatch):
    monkeypatch.setattr(petta, "cotta_view", lambda batch: batch.flip(3))
    model, clean, batch = members(1, classes=2)[0], images(200, seed=9), images(16)
    model[-1].bias.data -= model(clean).mean(0).detach()
    ours = PeTTA(deepcopy(model), SGD, [clean], statistics_rate=0.0, teacher_rate=0.5, memory_size=200)
    features, classes = model[:-1](clean).detach(), model(clean).argmax(1)
    ours(batch)
    own, answers = model[:-1](batch).detach(), model(batch).detach()
    gaps = [
        (0.05 * (own[answers.argmax(1) == k].mean(0) - features[classes == k].mean(0))) ** 2
        / (features[classes == k].var(0) + 1e-6)
        for k in range(2)
    ]
    assert ours._drift(own, answers) == pytest.approx(1 - math.exp(-torch.stack(gaps).mean()), rel=1e-3)

    def both_ways(logits):
        return F.cross_entropy(logits, answers.softmax(1)) + F.cross_entropy(answers, logits.softmax(1))

    mirrored = model(batch.flip(3))
    ((both_ways(model(batch)) + both_ways(mirrored)) / 4 + F.cross_entropy(mirrored, answers.softmax(1))).backward()
    torch.testing.assert_close(ours.teacher.network[1].bias, -0.5 * 0.1 * model[1].bias.grad, rtol=1e-3, atol=1e-6)


def test_each_of_reservoirs_clusters_is_an_eata_of_its_own_domain():
    options = dict(source=images(256, seed=9).split(32), entropy_margin=1.0, similarity_margin=0.9, fisher_alpha=1.0)
    ours = Reservoir(members(1)[0], style_weights="random", **options)
    faded, usual = (EATA(members(1)[0], **options) for _ in range(2))
    for seed in range(3):
        ours(0.5 + 0.02 * images(seed=seed)), faded(0.5 + 0.02 * images(seed=seed))
        expected = usual(images(seed=seed))
        torch.testing.assert_close(ours(images(seed=seed)), expected, atol=1e-3, rtol=0)
    assert len(ours.clusters.rows) == 2
    for cluster, alone in zip(ours.clusters.rows.values(), (usual, faded), strict=True):
        torch.testing.assert_close(cluster.weights, [weight.detach() for weight in alone.optimizer.trained])


def test_styles_are_the_log_variances_of_vgg19s_layers_from_its_weights_file():
    from torchvision.models import vgg
    from torchvision.transforms.functional import normalize

    from tta_plugins.models.styles import Styles, style_of

    layers = vgg.make_layers(vgg.cfgs["E"][:5])
    torch.save({f"features.{name}": value for name, value in layers.state_dict().items()}, "vgg.pt")
    given = normalize(images(), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    expected = torch.cat([layers[: last + 1](given).var((0, 2, 3), correction=0).log() for last in (2, 5, 7)])
    torch.testing.assert_close(style_of(Styles("vgg.pt")(images())), expected, atol=1e-3, rtol=0)
