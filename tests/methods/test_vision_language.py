"""TPT, VTE, ZERO, TDA and StatA, against plain loops over their papers' formulas."""

import math
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import NAMES, NEEDS_TEXT, images, members, save_tiny_clip
from PIL import Image
from scipy import special, stats
from torch.nn import functional as F

from tta_plugins import Optim, UserError, adapt, zero_shot
from tta_plugins.core.features import CropMethod
from tta_plugins.methods.stata import StatA
from tta_plugins.methods.tda import TDA
from tta_plugins.methods.tpt import TPT
from tta_plugins.methods.vte import VTE, ZERO

pytestmark = pytest.mark.filterwarnings("ignore:The predictions have|Adapting probably")


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    return f"hf:{folder}", *save_tiny_clip(folder)


@pytest.fixture
def member(clip):
    return zero_shot(clip[0], NAMES)


def views_of(method, image):
    torch.manual_seed(0)
    found = method.embed_views(image)
    torch.manual_seed(0)
    return found


def entropies(logits):
    return torch.distributions.Categorical(logits=logits).entropy()


def test_vte_classifies_the_mean_feature_of_the_six_most_confident_views(member):
    method, image = VTE(member), images(1, side=48)
    features, logits = views_of(method, image[0])
    expected = math.exp(3) * features[entropies(logits).argsort()[:6]].mean(0) @ member.network.text_features.T
    torch.testing.assert_close(method(image)[0], expected)
    torch.testing.assert_close(logits[:1], member(image), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("later", "winner"), [([2, 1, 0], 1), ([2, 0, 1], 0), ([2, 2, 2], 0)])
def test_zero_counts_votes_and_the_next_view_breaks_a_tie(member, later, winner):
    logits = F.one_hot(torch.tensor([0, 1, 0, 1, *later]), 3) * torch.arange(7, 0, -1)[:, None].float()
    votes = ZERO(member, selection=0.6).answer(logits.flip(0)).exp()
    assert votes.round().tolist() == [2 + (winner == 0), 2 + (winner == 1), 0]


@pytest.mark.parametrize("steps", [1, 2])
def test_tpt_takes_adamw_steps_on_the_context_and_forgets_them(clip, member, steps):
    _, model, tokenizer, _ = clip
    method, image = TPT(member, Optim("AdamW", 5e-3, weight_decay=0.01), steps=steps), images(1, side=48)
    features, logits = views_of(method, image[0])
    tokens = tokenizer([f"a photo of a {name}." for name in ("cat", "dog", "sea lion")], padding=True).input_ids
    embedding, tokens = model.text_model.embeddings.token_embedding, torch.tensor(tokens)
    context = embedding(tokens[0, 1:10]).detach().requires_grad_()  # nine letters, after the start mark

    def classify(rows):
        def replaced(layer, given, words):
            return torch.cat([words[:, :1], context.expand(3, -1, -1), words[:, 10:]], dim=1)

        with embedding.register_forward_hook(replaced):
            return math.exp(3) * rows @ F.normalize(model.text_projection(model.text_model(tokens)[1])).T

    optimizer = torch.optim.AdamW([context], 5e-3)
    for _ in range(steps):
        mean = classify(features[entropies(logits).argsort()[:6]]).softmax(1).mean(0)
        optimizer.zero_grad()
        (-(mean * mean.log()).sum()).backward()
        optimizer.step()
    first = method(image)
    torch.testing.assert_close(first, classify(features[:1]), atol=1e-3, rtol=0)
    torch.manual_seed(0)
    assert method(image).equal(first) and not first.allclose(logits[:1], atol=0.01)


def clustered(member, count):
    """Features near the texts, and their logits."""
    texts, generator = member.network.text_features, torch.Generator().manual_seed(0)
    features = F.normalize(texts[torch.arange(count) % 3] + 0.3 * torch.randn(count, 12, generator=generator))
    return features, member.network.head(features)


def test_tda_by_a_plain_loop(member):
    method, (features, logits) = TDA(member), clustered(member, 60)
    method.embed = lambda batch: (features, logits)
    expected, doubtful = logits.clone(), 0
    predicted, uncertainty = logits.argmax(1), entropies(logits)
    for number in range(60):
        for label in range(3):
            seen = sorted((n for n in range(number + 1) if predicted[n] == label), key=uncertainty.__getitem__)
            for n in seen[:3]:
                expected[number, label] += 2 * torch.exp(-5 * (1 - features[number] @ features[n]))
            for n in [n for n in seen if 0.2 < uncertainty[n] / math.log2(3) < 0.5][:2]:
                expected[number] -= (
                    0.117 * torch.exp(features[number] @ features[n] - 1) * (logits[n].softmax(0) > 0.03)
                )
                doubtful += 1
    torch.testing.assert_close(method(images(60, side=32)), expected, atol=1e-4, rtol=0)
    assert doubtful > 100


def test_tda_without_its_caches_is_vte_on_the_same_views(member):
    answers = []
    for method in (TDA(member, views=20, alpha=0, negative_alpha=0), VTE(deepcopy(member), views=20)):
        torch.manual_seed(0)
        answers.append(method(images(3, side=48)))
    torch.testing.assert_close(*answers)


def test_stata_by_a_plain_loop(member):
    features, logits = (part.double() for part in clustered(member, 20))
    f, y, t = features.numpy(), logits.softmax(1).numpy(), member.network.text_features.double().numpy()
    near = np.zeros((20, 20))
    for row, cosines in enumerate(f @ f.T):
        near[row, np.argsort(-cosines)[1:4]] = np.sort(cosines)[::-1][1:4]
    common = sum(y[i, k] * (f[i] - t[k]) ** 2 for i in range(20) for k in range(3)) / 20
    z, means, variances = y, t.copy(), np.tile(common, (3, 1))
    for _ in range(11):
        density = stats.norm.logpdf(f[:, None], means, np.sqrt(variances)).sum(2)
        for _ in range(5):
            z = special.softmax(np.log(y) + (density + 50 / 6 * (near + near.T) @ z) / 50, axis=1)
        for k in range(3):
            trust = (z.argmax(1) == k).sum() / ((z.argmax(1) == k).sum() + 1)
            means[k] = trust * z[:, k] @ f / np.linalg.norm(z[:, k] @ f) + (1 - trust) * t[k]
            means[k] /= np.linalg.norm(means[k])
            measured = np.average((f - means[k]) ** 2, axis=0, weights=z[:, k])
            variances[k] = trust * measured + (1 - trust) * (common + (t[k] - means[k]) ** 2)
    found = StatA(member).solve(features, logits.log_softmax(1), torch.tensor(t)).exp()
    np.testing.assert_allclose(found, z, atol=1e-8)
    assert np.abs(z - y).max() > 0.05


@pytest.mark.parametrize("name", ["tpt", "vte", "zero", "tda", "stata"])
def test_each_resumes_resets_and_takes_one_image_in_mixed_precision(member, name):
    def answers(method):
        torch.manual_seed(0)
        return torch.cat([method(images(count, count, side=40)) for count in (5, 1)])

    options = {"MIXED_PRECISION": True} | ({} if name == "stata" else {"views": 10})
    method, resumed = (adapt(member, name, **options) for _ in range(2))
    first = answers(method)
    resumed.load_state_dict(method.state_dict(images=True))
    method.predict(images(2, side=40))
    assert answers(method).equal(answers(resumed))
    method.reset()
    assert answers(method).equal(first)


@pytest.mark.parametrize("name", NEEDS_TEXT)
def test_a_member_without_a_text_tower_is_refused(name):
    with pytest.raises(UserError, match="needs a vision-language member"):
        adapt(members(1)[0], name)


def test_a_run_crops_the_whole_photograph_and_frames_the_first_view(clip, finish, monkeypatch):
    for name in NAMES:
        picture = Image.new("RGB", (200, 50), "white")
        picture.paste("black", (70, 0, 130, 50))  # all that a centre crop keeps
        Path(f"data/day/{name}").mkdir(parents=True)
        picture.save(f"data/day/{name}/0.png")
    seen, embed = [], CropMethod.embed
    monkeypatch.setattr(CropMethod, "embed", lambda self, views: seen.append(views) or embed(self, views))
    finish("--cfg", "cfgs/zero_shot/vte.yaml", "MODEL.MEMBERS", clip[0])
    assert [views.shape for views in seen] == [(64, 3, 32, 32)] * 3
    assert seen[0][0].max() < 0.01 and seen[0][1:].mean((1, 2, 3)).max() > 0.9


def test_reproduce_plans_each_papers_own_prompts(command):
    outcome = command("reproduce", "imagenetr_clip", "--dry-run", "--methods", "zero_ensemble,tda")
    assert "9 runs" in outcome.out and "19.2" in outcome.out and "Farina" in outcome.out
