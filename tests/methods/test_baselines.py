from copy import deepcopy
from itertools import permutations

import numpy as np
import pytest
import torch
from helpers import (
    images,
    members,
    unchanged,
    weights,
)
from torch import nn
from torch.nn import functional as F

from tta_plugins import Optim, UserError, adapt
from tta_plugins.methods.cotta import CoTTA
from tta_plugins.methods.deyo import DeYO, shuffle_patches
from tta_plugins.methods.eata import EATA
from tta_plugins.methods.memo import MEMO
from tta_plugins.methods.norm import NormAlpha
from tta_plugins.methods.pl import RPL, PseudoLabel
from tta_plugins.methods.roid import ROID
from tta_plugins.methods.rotta import MemoryBank, RoTTA
from tta_plugins.methods.sar import SAR
from tta_plugins.methods.tent import Tent

UNIT_STEP = Optim("SGD", lr=1.0, momentum=0.0)


def entropies(logits):
    return torch.distributions.Categorical(logits=logits).entropy()


def model_and_plain_copy():
    model = members(1)[0]
    return model, deepcopy(model).train()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            Optim(lr=0.01, beta=0.5, weight_decay=0.1),
            lambda p: torch.optim.Adam(p, 0.01, (0.5, 0.999), weight_decay=0.1),
        ),
        (Optim("AdamW", 0.01, weight_decay=0.1), lambda p: torch.optim.AdamW(p, 0.01, weight_decay=0.1)),
        (Optim("SGD", 0.1), lambda p: torch.optim.SGD(p, 0.1, 0.9, nesterov=True)),
        (Optim("SGD", 0.1, dampening=0.5, nesterov=False), lambda p: torch.optim.SGD(p, 0.1, 0.9, 0.5)),
    ],
)
def test_tent_matches_a_plain_torch_loop(ours, theirs):
    model, plain = model_and_plain_copy()
    method, optimizer = Tent(model, ours), theirs(plain[1].parameters())
    for seed in range(4):
        logits = plain(images(seed=seed))
        torch.testing.assert_close(method(images(seed=seed)), logits, atol=1e-4, rtol=0)
        optimizer.zero_grad()
        entropies(logits).mean().backward()
        optimizer.step()


@pytest.mark.parametrize("kind", [PseudoLabel, RPL])
def test_pseudo_label_gradients_by_hand(kind):
    features = np.array([[2.0, 0.0, 1.0], [0.0, 3.0, 0.5], [1.0, 1.0, 4.0], [0.5, 0.0, 0.0]])
    logits = (features - features.mean(0)) / np.sqrt(features.var(0) + 1e-5)
    probs = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    per_logit = (probs - np.eye(3)[logits.argmax(1)]) * (probs.max(1, keepdims=True) ** 0.8 if kind is RPL else 1)
    layer = nn.BatchNorm1d(3)
    kind(layer, UNIT_STEP)(torch.tensor(features, dtype=torch.float32))
    np.testing.assert_allclose(-layer.bias.detach(), per_logit.mean(0), atol=1e-6)
    np.testing.assert_allclose(1 - layer.weight.detach(), (per_logit * logits).mean(0), atol=1e-6)


def test_eata_weighs_reliable_samples_and_pulls_by_the_fisher_estimate():
    model, plain = model_and_plain_copy()
    method = EATA(model, UNIT_STEP, [images(seed=1)], fisher_alpha=3.0)
    clean = plain(images(seed=1))
    fisher = torch.autograd.grad(F.cross_entropy(clean, clean.argmax(1)), plain[1].bias)[0] ** 2
    for network in (model, plain):
        network[1].bias.data += 0.1
    found, margin = entropies(plain(images())), 0.4 * np.log(10)
    kept = found[found < margin]
    assert 0 < len(kept) < len(found)
    gradient = torch.autograd.grad((kept / (kept.detach() - margin).exp()).mean(), plain[1].bias)[0]
    method(images())
    torch.testing.assert_close(model[1].bias.data, 0.1 - gradient - 3.0 * fisher * 2 * 0.1, atol=1e-5, rtol=0)


def test_eata_never_becomes_eta_silently(demo, finish, refused):
    with pytest.raises(UserError, match="FISHER_ALPHA 0"):
        EATA(members(1)[0])
    assert "SOURCE.NUM_SAMPLES" in refused(*demo("eata", "SOURCE.NUM_SAMPLES", -1))
    eata, eta = finish(*demo("eata")), finish(*demo("eata", "EATA.FISHER_ALPHA", 0))
    assert (eata.record["name"], eata.record["used_source_data"]) == ("eata", True)
    assert (eta.record["name"], eta.record["used_source_data"]) == ("eta", False)
    assert "this is ETA" in eta.log


def test_sar_steps_from_the_start_with_the_gradient_of_the_worst_point_nearby():
    model, plain = model_and_plain_copy()
    trained, start = list(plain[1].parameters()), plain[1].bias.detach().clone()
    first = torch.autograd.grad(entropies(plain(images())).mean(), trained)
    for parameter, gradient in zip(trained, first, strict=True):
        parameter.data += 0.05 * gradient / torch.cat(first).norm()
    second = torch.autograd.grad(entropies(plain(images())).mean(), trained)
    SAR(model, UNIT_STEP, entropy_margin=2.0, recovery=0.0)(images())
    torch.testing.assert_close(model[1].bias.data, start - second[1], atol=1e-5, rtol=0)


def test_sar_recovers_when_its_loss_gets_too_low():
    model = members(1)[0]
    before = weights(model)
    SAR(model, UNIT_STEP, entropy_margin=2.0, recovery=10.0)(images())
    assert unchanged(model, before)


def test_cotta_averages_into_its_teacher_and_restores_at_random():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 50))
    source = model[1].weight.detach().clone()
    method = CoTTA(model, Optim(lr=0.1), teacher_momentum=0.75, restore=0.3, views=2)
    method(images())
    restored = model[1].weight == source
    assert restored.float().mean().item() == pytest.approx(0.3, abs=0.02)
    expected = 0.75 * source + 0.25 * model[1].weight
    torch.testing.assert_close(method.teacher.network[1].weight[~restored], expected[~restored])


def test_shuffled_patches_are_the_same_patches():
    def patches(batch):
        return batch.unfold(2, 2, 2).unfold(3, 2, 2).sum((1, 4, 5)).flatten(1)

    shuffled = patches(shuffle_patches(images(), 4))
    assert not torch.allclose(shuffled, patches(images()))
    torch.testing.assert_close(shuffled.sort().values, patches(images()).sort().values)


def test_the_memory_caps_each_class_and_prefers_certain_samples():
    bank = MemoryBank(4, age_weight=0.0, uncertainty_weight=1.0)
    for label, uncertainty in [(0, 0.5), (0, 0.9), (0, 0.1), (0, 0.95), (1, 0.8)]:
        bank.offer(torch.zeros(1), label, uncertainty, now=0, classes=2)
    assert [note[:2] for _, note in bank.items] == [(0, 0.5), (0, 0.1), (1, 0.8)]


def test_rotta_moves_its_teachers_statistics_towards_the_memorys():
    model = members(1)[0]
    method = RoTTA(model, update_every=32, statistics_rate=0.2)
    method(images())
    features = model[0](torch.stack([image for image, _ in method.memory.items]))
    torch.testing.assert_close(method.teacher.network[1].running_mean, 0.2 * features.mean((0, 2, 3)))


def test_memo_predicts_after_learning():
    method = MEMO(members(1)[0], Optim("SGD", 0.1), views=4)
    before, answer = method.predict(images(1)), method(images(1))
    assert torch.equal(answer, method.predict(images(1))) and not torch.equal(answer, before)


def test_roid_weighs_diverse_certain_samples_pulls_to_the_source_and_corrects_the_prior(monkeypatch):
    monkeypatch.setattr("tta_plugins.methods.roid.cotta_view", lambda batch, **style: batch.flip(3))
    model, plain = model_and_plain_copy()
    logits = plain(images())
    probs = logits.softmax(1)
    p = probs.detach().numpy().astype(float)
    diversity = 1 - 1 / np.sqrt(10) / np.linalg.norm(p, axis=1)  # one less the cosine to the even mix
    certainty = (p * np.log(p)).sum(1)
    diversity, certainty = ((values - values.min()) / np.ptp(values) for values in (diversity, certainty))
    kept = np.flatnonzero(diversity >= diversity.mean())
    assert 0 < len(kept) < 32
    capped, mirrored = probs[kept].clamp(max=0.99), plain(images()[kept].flip(3))
    ratio = -(capped * torch.log(capped / (1 - capped) + 1e-5)).sum(1)
    both_ways = sum(
        F.cross_entropy(a, b.softmax(1), reduction="none") for a, b in permutations([mirrored, logits[kept]])
    )
    loss = ((ratio + both_ways / 2) * torch.tensor(np.exp(3 * diversity * certainty)[kept])).sum() / 32
    gradient = torch.autograd.grad(loss, plain[1].bias)[0]
    smoothing = 0.1 / p.mean(0).max()
    answer = ROID(model, UNIT_STEP, source_momentum=0.75)(images())
    torch.testing.assert_close(model[1].bias.data, -0.75 * gradient, atol=1e-4, rtol=0)
    np.testing.assert_allclose(
        answer, 10 * logits.detach().numpy() * (p.mean(0) + smoothing) / (1 + 10 * smoothing), atol=1e-4
    )


def test_deyo_learns_from_confident_samples_whose_confidence_falls_without_their_shape(monkeypatch):
    monkeypatch.setattr("tta_plugins.methods.deyo.shuffle_patches", lambda batch, per_side: 1 - batch)
    model, plain = model_and_plain_copy()
    logits = plain(images())
    confident = [row for row in range(32) if entropies(logits[row]) < 0.5 * np.log(10)]
    destroyed, terms = plain(1 - images()[confident]).softmax(1), []
    for row, without_shape in zip(logits[confident], destroyed, strict=True):
        drop, entropy = (row.softmax(0) - without_shape)[row.argmax()].item(), entropies(row)
        if drop > 0.6:
            terms.append(entropy * (np.exp(0.4 * np.log(10) - entropy.item()) + np.exp(drop)))
    assert 0 < len(terms) < len(confident) < 32
    gradient = torch.autograd.grad(sum(terms) / len(terms), plain[1].bias)[0]
    DeYO(model, UNIT_STEP, least_drop=0.6)(images())
    torch.testing.assert_close(model[1].bias.data, -gradient, atol=1e-5, rtol=0)


def test_norm_alpha_blends_the_stored_and_the_unbiased_batch_statistics():
    batch = torch.tensor([[1.0, 1.0], [5.0, 5.0]])  # mean 3 and variance 8, against the stored 0 and 1
    answer = NormAlpha(nn.BatchNorm1d(2), batch_share=0.25).predict(batch)
    torch.testing.assert_close(answer, (batch - 0.75) / 2.75**0.5, atol=1e-5, rtol=0)


def test_roid_keeps_the_scale_of_the_logits():
    corrected, plain = (adapt(members(1), "roid", prior_correction=flag)(images()) for flag in (True, False))
    assert (corrected / plain).mean().item() == pytest.approx(1, abs=1e-4)


def test_under_a_time_limit_cottas_student_answers_the_skipped_batches():
    method = adapt(members(1), "cotta", views=2, lr=0.1)
    method(images())
    torch.testing.assert_close(method.plain_logits(images())[0], method.method.methods[0].model(images()))
