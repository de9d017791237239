import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from helpers import images, members, tiny_vit
from sklearn.mixture import GaussianMixture
from torch.nn import functional as F
from torchvision.models import VisionTransformer

from tta_plugins import Optim, UserError, adapt
from tta_plugins.methods import adacontrast, rmt, spa
from tta_plugins.methods.coca import COCA
from tta_plugins.methods.cotta import CoTTA
from tta_plugins.methods.foa import CMA, FOA
from tta_plugins.methods.lame import LAME
from tta_plugins.methods.neo import NEO
from tta_plugins.methods.norm import NormEMA
from tta_plugins.methods.roid import CMF, ROID
from tta_plugins.methods.sar import SAR
from tta_plugins.methods.unient import UniEnt
from tta_plugins.methods.zerosiam import ZeroSiam


@pytest.mark.parametrize("soft", [False, True])
def test_unient_takes_its_papers_step(soft):
    model, batch = members(1)[0], images(64)
    plain = deepcopy(model).train()
    UniEnt(model, unknown_weight=0.2, diversity_weight=0.7, soft=soft, optim=Optim("SGD", 0.1, momentum=0))(batch)
    cosines = F.cosine_similarity(plain[:-1](batch)[:, None], plain[-1].weight, dim=2).amax(1).detach()
    points = (1 - (cosines - cosines.min()) / (cosines.max() - cosines.min()))[:, None].double()
    mixture = GaussianMixture(2, random_state=0).fit(points)
    known = torch.tensor(mixture.predict_proba(points)[:, mixture.means_.argmin()])
    probs = plain(batch).softmax(1)
    each, mean = -(probs * probs.log()).sum(1), probs.mean(0)
    parts = (each * known, each * (1 - known)) if soft else (each[known > 0.5], each[known < 0.5])
    (parts[0].mean() - 0.2 * parts[1].mean() + 0.7 * (mean * mean.log()).sum()).backward()
    torch.testing.assert_close(model[1].bias, -0.1 * plain[1].bias.grad, atol=1e-5, rtol=0)


UNIT_STEP = Optim("SGD", lr=1.0, momentum=0.0)
X, CLEAN, LABELS = images(12), images(20, seed=1), torch.arange(20) % 10


def close(ours, expected, atol=1e-4):
    torch.testing.assert_close(ours, expected, atol=atol, rtol=1e-3, check_dtype=False)


def pair():
    """A model, and a copy of it in train mode whose `[:-1]` gives the features."""
    model = members(1)[0]
    return model, deepcopy(model).train()


def cross(target, student):
    return -(target.softmax(1) * student.log_softmax(1)).sum(1)


def stepped(loss, weight, rate=1.0):
    return weight.detach() - rate * torch.autograd.grad(loss, weight, retain_graph=True)[0]


def darker(batch, *ignored):
    return batch * 0.7


def test_norm_ema_is_a_pass_in_train_mode_and_then_one_in_eval_mode():
    model, plain = pair()
    method = NormEMA(model)
    for batch in (X, CLEAN):
        plain.train()(batch)
        close(method(batch), plain.eval()(batch))


def test_lame_reaches_the_fixed_point_of_its_equation():
    model = members(1)[0]
    with torch.no_grad():
        points, own = F.normalize(model[:-1](X)).double().numpy(), model(X).softmax(1).double().numpy() + 1e-10
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    kernel = np.exp(-(distances**2) / (2 * np.sort(distances)[:, 4].mean() ** 2))
    probs = own
    for _ in range(200):
        probs = own * np.exp(kernel @ probs)
        probs /= probs.sum(1, keepdims=True)
    assert np.abs(probs - own).max() > 0.1
    close(LAME(model)(X).softmax(1), torch.tensor(probs))


def test_cmf_filters_roids_step():
    (model, _), (other, _) = pair(), pair()
    ROID(other, UNIT_STEP, consistency=False, source_momentum=1.0)(X)
    step = other[1].bias.data  # the bias starts at zero
    CMF(model, UNIT_STEP, consistency=False, source_momentum=0.5, noise=0.96)(X)
    gain = 0.96 * 8 / 38_400  # the noise for 8 parameters, which at the first step is the Kalman gain
    close(model[1].bias.data - 0.5 * step, 0.5 * gain * step, atol=2e-7)
    assert (0.5 * gain * step).abs().max() > 2e-6


def supervised_contrast(plain, projector, features, augmented):
    with torch.no_grad():
        clean = plain[:-1](CLEAN)
        prototypes = torch.stack([clean[label == LABELS].mean(0) for label in range(10)])
        nearest = F.cosine_similarity(features[:, None], prototypes, dim=2).argmax(1)
    points = F.normalize(projector(torch.cat([prototypes[nearest], features, augmented])))
    scores, count, terms = (points @ points.T / 0.1).exp(), len(features), []
    for anchor in range(3 * count):
        partners = [(anchor + count) % (3 * count), (anchor + 2 * count) % (3 * count)]
        terms += [
            -(scores[anchor, other] / (scores[anchor].sum() - scores[anchor, anchor])).log() for other in partners
        ]
    return torch.stack(terms).mean()


def test_santa(monkeypatch):
    monkeypatch.setattr(rmt, "cotta_view", darker)
    model, plain = pair()
    method = rmt.SANTA(model, UNIT_STEP, [(CLEAN, LABELS)])
    anchor = plain(X).detach()
    loss = (cross(plain(X), anchor) + cross(plain(darker(X)), anchor)).mean() / 2
    loss = loss + supervised_contrast(plain, deepcopy(method.projector), plain[:-1](X), plain[:-1](darker(X)))
    close(method(X), anchor)
    close(model[1].bias.data, stepped(loss, plain[1].bias), atol=1e-3)


def test_rmt(monkeypatch):
    monkeypatch.setattr(rmt, "cotta_view", darker)
    model, plain = pair()
    method = rmt.RMT(model, UNIT_STEP, [(CLEAN, LABELS)], warm_up=0, teacher_momentum=0.9)
    teacher = plain(X).detach()
    loss = sum(cross(teacher, plain(view)) + cross(plain(view), teacher) for view in (X, darker(X))).mean() / 4
    loss = loss + supervised_contrast(plain, deepcopy(method.projector), plain[:-1](X), plain[:-1](darker(X)))
    expected = stepped(loss + F.cross_entropy(plain(CLEAN), LABELS), plain[-1].weight)
    close(method(X), 2 * teacher)
    close(model[-1].weight.data, expected)
    close(method.teacher.network[-1].weight.data, 0.9 * plain[-1].weight.data + 0.1 * expected)


def test_adacontrast(monkeypatch):
    monkeypatch.setattr(adacontrast, "moco_view", darker)
    monkeypatch.setattr(adacontrast, "flipped_at_random", lambda batch: batch)
    model, plain = pair()
    method = adacontrast.AdaContrast(model, Optim("SGD", 0.01, momentum=0.0), queue_size=30)
    labels, queries, logits = plain(X).argmax(1), F.normalize(plain[:-1](darker(X))), plain(darker(X))
    queue, queue_labels, contrast = method.queues.keys.clone(), torch.cat([labels, method.queues.key_labels[12:]]), 0
    for query, label in zip(queries, labels, strict=True):
        scores = torch.cat([query.detach()[None], queue[queue_labels != label]]) @ query / 0.07
        contrast = contrast - scores.log_softmax(0)[0] / 12
    mix = logits.softmax(1).mean(0)
    loss = F.cross_entropy(logits, labels) + contrast + (mix * mix.log()).sum()
    answer = method(X)
    close(model[0].weight.data, stepped(loss, plain[0].weight, 0.01), atol=1e-5)
    close(method.queues.keys[:12], queries.detach())
    close(answer, deepcopy(model).eval()(X))


def test_coca():
    small, large = members(2)
    plain = [deepcopy(member).train() for member in (small, large)]
    weak, anchor = (member(X) for member in plain)
    temperature = torch.ones((), requires_grad=True)
    adam = torch.optim.Adam([temperature], 0.01)
    for _ in range(10):
        adam.zero_grad()
        F.l1_loss((weak.detach() / temperature).exp(), anchor.detach().exp()).backward()
        adam.step()
    joint = (weak / temperature.detach() + anchor) / 2
    factor = (joint.amax(1) / anchor.amax(1)).mean().item()
    joint = joint / factor
    distilled = sum(F.cross_entropy(logits, joint.argmax(1), label_smoothing=0.2) for logits in (weak, anchor))
    loss = (cross(weak, weak) + cross(anchor, anchor)).mean() + 2 * factor * (cross(joint, joint).mean() + distilled)
    close(COCA([small, large], UNIT_STEP)(X), joint)
    for ours, theirs in zip((small, large), plain, strict=True):
        close(ours[1].bias.data, stepped(loss, theirs[1].bias))


def test_neo_centres_by_every_image_so_far():
    model = members(1)[0]
    method = NEO(model)
    method(CLEAN)
    close(method(X), model[-1](model[:-1](X) - model[:-1](torch.cat([CLEAN, X])).mean(0)))


def test_zerosiam():
    model, plain = pair()
    method = ZeroSiam(model, UNIT_STEP)
    matrix = (torch.eye(16) + 0.1 * torch.randn(16, 16)).requires_grad_()  # at the identity, the alignment is flat
    method.predictor.weight.data.copy_(matrix)
    target, online = plain(X).detach(), plain[-1](plain[:-1](X) @ matrix.T)
    divergences = ((target.softmax(1) - online.softmax(1)) * (target.log_softmax(1) - online.log_softmax(1))).sum(1)
    loss = (cross(online, online) + divergences).mean()
    close(method(X), target)
    close(model[1].bias.data, stepped(loss, plain[1].bias))
    close(method.predictor.weight.data, stepped(loss, matrix, 10))


def test_spa(monkeypatch):
    monkeypatch.setattr(spa, "without_some_low_frequencies", lambda signed, share: signed.flip(2))
    monkeypatch.setattr(torch, "randn_like", lambda image: image.flip(0))
    model, plain = pair()
    target, signed, loss = plain(X).detach(), 2 * X - 1, 0
    for damaged in (signed.flip(2), 0.9 * signed + 0.1 * signed[0].flip(0)):
        logits = plain((damaged + 1) / 2)
        kept = target.softmax(1).amax(1) > logits.softmax(1).amax(1)
        assert 0 < kept.sum() < 12
        loss = loss + F.kl_div(logits[kept].log_softmax(1), target[kept].softmax(1), reduction="batchmean")
    method = spa.SPA(model, UNIT_STEP)
    close(method(X), target)
    close(model[1].bias.data, stepped(loss, plain[1].bias))
    assert method.noise_roots.square().mean().item() == pytest.approx(0.1) and method.noise_roots.std() > 0


def test_spa_drops_low_frequencies_alone():
    batch = images(2, side=25)
    spectrum = np.fft.fftshift(np.fft.fft2(batch.numpy()), (2, 3))
    spectrum[..., 10:15, 10:15] = 0
    expected = np.fft.ifft2(np.fft.ifftshift(spectrum, (2, 3))).real
    close(spa.without_some_low_frequencies(batch, 1.0), torch.tensor(expected))


@torch.no_grad()
def test_foa_answers_with_the_fittest_prompt():
    torch.manual_seed(0)
    vit = tiny_vit()

    def tokens(batch, prompts):
        x, found = vit._pos_embed(vit.patch_embed(batch)), []
        x = torch.cat([x[:, :1], prompts.expand(len(x), -1, -1), x[:, 1:]], 1)
        for block, norm in zip(vit.blocks, (vit.blocks[1].norm1, vit.norm), strict=True):
            x = block(x)
            found.append(norm(x[:, 0]))
        return torch.cat(found, 1)

    method, source = FOA(deepcopy(vit), [CLEAN], population=6), tokens(CLEAN, torch.zeros(0, 8))
    torch.manual_seed(1)
    tried, fitness = [*torch.randn(6, 3, 8), method.best.clone()], []
    for prompts in tried:
        found = tokens(X, prompts)
        apart = (found.mean(0) - source.mean(0)).square().sum() + (found.std(0) - source.std(0)).square().sum()
        fitness.append(cross(*[vit.head(found[:, 8:])] * 2).sum() + 0.4 * apart * 12 / 64)
    best = tried[np.argmin(fitness)]
    torch.manual_seed(1)
    close(method(X), vit.head(tokens(X, best)[:, 8:]))
    close(method.best, best)
    with pytest.raises(UserError, match="needs a ViT"):
        FOA(members(1)[0], [CLEAN])


def test_cma_solves_an_ill_conditioned_quadratic():
    torch.manual_seed(0)
    search, scales = CMA(5, 12), torch.logspace(0, 2, 5)
    for _ in range(120):
        solutions = search.ask()
        search.tell(solutions, ((solutions - 3) * scales).square().sum(1))
    assert (search.mean - 3).abs().max() < 0.01


@pytest.mark.parametrize("name", ["sar", "deyo"])
def test_a_vit_gets_its_published_rate_and_a_resnet_beside_it_keeps_its_own(name):
    def rates_under(**keys):
        method = adapt([members(1)[0], tiny_vit()], f"cfgs/imagenetc/{name}.yaml", **keys).method
        return [inner.optimizer.param_groups[0]["lr"] for inner in method.members]

    assert rates_under() == [2.5e-4, 1e-3]
    assert rates_under(**{"OPTIM.LR": "2.5e-4"}) == rates_under(lr=2.5e-4) == [2.5e-4] * 2  # a stated rate wins
    assert rates_under(**{"OPTIM.VIT_LR": 0}) == [2.5e-4] * 2 and rates_under(lr=0.1) == [0.1] * 2
    rates = [
        SAR(net, Optim("SGD", 2.5e-4, vit_lr=1e-3)).optimizer.param_groups[0]["lr"]
        for net in (members(1)[0], tiny_vit())
    ]
    assert rates == [2.5e-4, 1e-3]


def test_cottas_threshold_is_given_per_member_or_worked_out(demo, finish, refused):
    quick = (
        "CORRUPTION.TYPE",
        "contrast",
        "CORRUPTION.NUM_EX",
        20,
        "TEST.N_AUGMENTATIONS",
        2,
        "SOURCE.NUM_SAMPLES",
        50,
    )
    run = finish(*demo("cotta", *quick, "COTTA.AP", "[0.5,auto,0.9]"))
    assert run.record["hyperparameters"]["COTTA.AP"] == [0.5, "auto", 0.9] and run.record["used_source_data"]
    assert "2 values for 3" in refused(*demo("cotta", "COTTA.AP", "0.5,0.6"))


def test_cottas_rule_is_the_fifth_percentile_of_clean_confidence_less_five_points():
    model, plain = pair()
    expected = np.percentile(plain.eval()(CLEAN).softmax(1).amax(1).detach(), 5) - 0.05
    assert math.isclose(CoTTA(model, confidence="auto", source=[CLEAN]).confidence, expected, abs_tol=1e-4)


@pytest.mark.parametrize("name", ["sar", "deyo"])
def test_the_top_layers_of_torchvisions_vit_learn_only_as_in_marsden_and_doeblers_framework(name):
    vit = VisionTransformer(8, 4, num_layers=12, num_heads=1, hidden_dim=4, mlp_dim=4, num_classes=10)
    methods = [adapt(vit, name, freeze_top_layers=frozen).method.methods[0] for frozen in (True, False)]
    assert [len(method.optimizer.trained) // 2 for method in methods] == [18, 25]


def test_spa_clips_its_noisy_copy_after_the_members_own_normalisation():
    given = []
    method = adapt(members(1), "spa", normalised=(0.45, 0.22))
    method.method.networks()[0].network.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    method((images() - 0.45) / 0.22)
    assert given[-1].abs().max().item() == pytest.approx(1, abs=1e-5) and given[0].abs().max() > 2
