import io
import json

import numpy as np
import pytest
import torch
from helpers import ROOT, error, images, members, python, serve, unchanged, weights
from scipy import fft, ndimage, special
from torch import nn

from tta_plugins import CLESPPlus, Optim, adapt
from tta_plugins.core import losses
from tta_plugins.data.digits import digits
from tta_plugins.methods import clesp_plus, stream_tests
from tta_plugins.methods.clesp_plus import BlendedStatistics
from tta_plugins.methods.stream_tests import CANDIDATES, SOURCE, candidate_scores, has_changed, is_correlated, log_prior
from tta_plugins.methods.views import DESPECKLED, GIVEN, RESTORED, Memory, score, view_of
from tta_plugins.models import filters
from tta_plugins.tasks.registry import USUAL_TASK

EVEN = torch.arange(200) % 10


def sure_of(labels, classes=10):
    return 30 * torch.eye(classes)[labels]


def shuffled(labels, seed=0):
    return labels[torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))]


def test_views_match_scipys_filters():
    batch = images(2)[..., :6]

    def smooth(pixels, side):
        kernel = np.array([side, 1 - 2 * side, side])
        return ndimage.correlate(pixels, np.outer(kernel, kernel)[None, None], mode="nearest")

    cross = ndimage.generate_binary_structure(2, 1)[None, None]
    smoothed, despeckled = filters.smoothed(batch), filters.despeckled(batch)
    np.testing.assert_allclose(smoothed, smooth(batch.numpy(), 0.2), atol=1e-6)
    median = ndimage.median_filter(batch.numpy(), footprint=cross, mode="nearest")
    np.testing.assert_allclose(despeckled, smooth(median, 0.15), atol=1e-6)


def natural_images(strength):
    """Images whose every DCT coefficient has `strength` times the natural amplitude, around mid grey."""
    frequency = np.maximum(np.hypot(*np.mgrid[:12, :16]), 1)
    amplitude = np.sqrt(12 * 16 * np.array([0.016, 0.001, 0.0002])[:, None, None] / frequency**2.15)
    coefficients = strength * amplitude * np.random.default_rng(0).choice([-1, 1], (32, 3, 12, 16))
    coefficients[..., 0, 0] = 0
    return torch.tensor(0.5 + fft.idctn(coefficients, axes=(1, 2, 3), norm="ortho"), dtype=torch.float32)


@pytest.mark.parametrize(("given", "restored"), [(1, 1), (0.2, 1), (0.05, 0.4)])  # the gain stops at 8
def test_the_natural_spectrum_restores_lost_contrast(given, restored):
    view = view_of(RESTORED, natural_images(given).clamp(0, 1), Memory())
    torch.testing.assert_close(view, filters.smoothed(natural_images(restored).clamp(0, 1)), atol=0.03, rtol=0)


def test_the_score_by_hand():
    votes = torch.tensor([[[0.9, 0.1], [0.3, 0.7]]]).log()
    on_one_image, by_chance = (0.82 + 0.58) / 2, 0.6**2 + 0.4**2
    expected = (on_one_image - by_chance) / (1 - by_chance)
    assert score(RESTORED, votes, 200, Memory()) == pytest.approx(expected, abs=1e-3)


def test_among_many_classes_crowded_answers_lose_to_even_ones_that_are_less_sure():
    crowded = 30 * torch.eye(1000)[torch.arange(200) % 20][None]
    assert score(RESTORED, crowded, 200, Memory()) == pytest.approx(1 - 0.15 * np.log(10), abs=1e-3)
    assert score(RESTORED, 11 * torch.eye(1000)[None, :200], 200, Memory()) > score(RESTORED, crowded, 200, Memory())


@pytest.mark.parametrize(
    ("of_source", "of_others", "head_start"),
    # In a trial of 192 images of two classes, 95 of the 191 others share an image's class.
    [(EVEN, EVEN, 0), (0 * EVEN, EVEN, 0), (EVEN % 2, EVEN % 2, ((95 / 191 - 0.1) / 0.9) ** 2 + 0.05)],
    ids=["even", "collapsed", "uneven"],
)
def test_the_source_starts_ahead_where_both_sides_see_uneven_classes(of_source, of_others, head_start):
    logits = dict.fromkeys(CANDIDATES, sure_of(of_others)[None]) | {SOURCE: sure_of(of_source)[None]}
    with_it, without = (candidate_scores(logits, 200, Memory(), watch, USUAL_TASK)[SOURCE] for watch in (True, False))
    assert with_it - without == pytest.approx(head_start, abs=1e-4)


def test_the_source_starts_further_ahead_where_the_others_are_in_doubt_among_few_classes():
    """Votes of 3 to 1 agree in 5 of 8 draws, and by chance in 4: a score of 0.25."""
    logits = dict.fromkeys(CANDIDATES, np.log(3) * torch.eye(2)[EVEN % 2][None])
    with_it, without = (candidate_scores(logits, 200, Memory(), watch, USUAL_TASK)[SOURCE] for watch in (True, False))
    assert with_it - without == pytest.approx(0.75**2 / 2, abs=5e-3)


@pytest.mark.parametrize("batch", [1, 64])
def test_a_change_is_seen_within_32_images_and_a_steady_stream_has_none(batch):
    stream, memory = torch.cat([images(320), 0.4 + 0.1 * images(64, seed=1)]), Memory()
    changes = [number * batch for number, part in enumerate(stream.split(batch)) if has_changed(part, memory)]
    assert changes and 320 <= changes[0] < 352


def who_runs(monkeypatch, scores, batches):
    """For each batch, how many images each candidate answers."""
    method, ran = CLESPPlus(members(1), Optim(lr=0), watch_skew=False), []
    monkeypatch.setattr(stream_tests, "candidate_scores", lambda *_: dict(zip(CANDIDATES, scores, strict=True)))
    run = method._run
    monkeypatch.setattr(method, "_run", lambda name, x: ran[-1].update({name: len(x)}) or run(name, x))
    for batch in batches:
        ran.append({})
        method(batch)
    return ran


def test_between_trials_the_best_answers_and_the_second_only_the_least_sure_images(monkeypatch):
    trial, between = dict.fromkeys(CANDIDATES, 200), {GIVEN: 200, RESTORED: 64}
    assert who_runs(monkeypatch, [0.1, 0.8, 0.77, 0.78], [images(200)] * 13) == [trial, *[between] * 10, trial, between]


def test_in_small_batches_the_restored_view_can_overtake_the_winner_of_the_trial(monkeypatch):
    monkeypatch.setattr(clesp_plus.views, "score", lambda name, *_: {GIVEN: 0.8, RESTORED: 0.9}[name])
    ran = who_runs(monkeypatch, [0.1, 0.8, 0.1, 0.6], [images(64)] * 5)
    assert ran[3:] == [{GIVEN: 64, RESTORED: 64}, {RESTORED: 64}]


def test_a_change_starts_a_trial_on_that_very_batch(monkeypatch):
    ran = who_runs(monkeypatch, [0.9, 0.1, 0.1, 0.1], [images(200), images(200), 0.1 * images(200)])
    assert list(map(len, ran)) == [4, 1, 4]


@pytest.mark.parametrize(
    ("candidate", "layers", "early_only", "alphas"),
    [
        (SOURCE, 3, False, [0, 0, 0]),
        (GIVEN, 6, False, [1, 0.75, 0.5, 0.25, 0, 0]),
        (RESTORED, 12, False, [0.35] * 12),
        (RESTORED, 12, True, [0.35] * 4 + [0] * 8),
        (DESPECKLED, 5, False, [0.8] * 5),
    ],
)
def test_the_alphas_by_layer(candidate, layers, early_only, alphas):
    assert clesp_plus.alphas(candidate, layers, early_only) == pytest.approx(alphas)


def test_statistics_are_blended_by_their_share():
    layer, batch = nn.BatchNorm1d(1).eval(), torch.tensor([[1.0], [5.0]]).repeat(16, 1)  # mean 3 and variance 4
    with BlendedStatistics([nn.Sequential(layer, *(nn.BatchNorm1d(1) for _ in range(11)))], Memory()).blending(
        RESTORED, False
    ):
        torch.testing.assert_close(layer(batch), (batch - 3 * 0.35) / (1 + 3 * 0.35) ** 0.5, atol=1e-4, rtol=0)


def test_statistics_from_single_images_reach_those_of_the_whole_batch():
    member, batch = nn.BatchNorm2d(3).eval(), images(4)
    with BlendedStatistics([member], Memory()).blending(GIVEN, False):
        outputs = torch.cat([member(image[None]) for _ in range(32) for image in batch])
    expected = nn.functional.batch_norm(batch, None, None, training=True)
    torch.testing.assert_close(outputs[-4:], expected, atol=0.15, rtol=0.05)


def orders(labels, batch):
    memory, found = Memory(), []
    for part in torch.eye(10)[labels].split(batch):
        log_prior(part, memory)
        found.append(is_correlated(memory))
    return found


@pytest.mark.parametrize("batch", [1, 50])
@pytest.mark.parametrize("labels", [EVEN, EVEN % 3, (EVEN == 0).long(), 0 * EVEN], ids=["even", "few", "rare", "one"])
def test_neither_few_classes_nor_collapse_pass_for_order(labels, batch):
    assert not any(orders(shuffled(labels.repeat(3)), batch))


def test_a_stream_is_ordered_from_its_first_change_of_class_through_long_runs_until_it_is_shuffled():
    stream = torch.cat([torch.arange(3).repeat_interleave(1000), shuffled(EVEN.repeat(5))])
    assert orders(stream, 200) == [False] * 5 + [True] * 11 + [False] * 4


def test_in_runs_the_prior_is_the_neighbours_mean_with_an_even_mix_as_one_more():
    probs = torch.eye(2)[[1] * 50 + [0] * 49 + [1]]
    prior = log_prior(probs, Memory())[-1].softmax(0)
    torch.testing.assert_close(prior, torch.tensor([8.5 / 9, 0.5 / 9]))


@pytest.mark.parametrize(("rare", "uneven"), [(100, False), (65, True), (10, True)])
def test_shuffled_uneven_classes_stop_learning_and_give_no_prior(rare, uneven):
    probs, memory = torch.eye(2)[shuffled((torch.arange(200) < rare).long())], Memory()
    assert (log_prior(probs, memory), stream_tests.is_uneven(memory)) == (0, uneven)


def passes_of(method_arguments, batch, **style):
    """What the first of two members is given and answers, pass by pass, on `batch`."""
    networks, seen = members(2, **style), []
    method = CLESPPlus(networks, **method_arguments)
    networks[0].register_forward_hook(lambda _, inputs, output: seen.append((inputs[0], output)))
    return method.adapt(batch), seen


@pytest.mark.parametrize(("norm", "centring"), [(lambda width: nn.GroupNorm(2, width), 0.5), (nn.BatchNorm2d, 0)])
def test_without_sharpness_the_answer_is_the_mean_of_the_source_and_three_centred_candidates(norm, centring):
    """With a single BatchNorm layer the share is 1, which leaves nothing to centre."""
    answer, seen = passes_of({"sharpness": 0, "watch_skew": False}, images(40), norm=norm)
    source, *others = (output for _, output in seen)
    centred = [logits - centring * logits.mean(0) for logits in others]
    torch.testing.assert_close(answer[0], (source + sum(centred)) / 4)
    torch.testing.assert_close(seen[2][0], filters.despeckled(images(40)))
    mirrored = passes_of({"flip": True}, images(40), norm=norm)[1][2][0]
    torch.testing.assert_close(mirrored, filters.despeckled(images(40)).flip(3))


def test_the_source_candidate_stays_the_unadapted_member():
    networks = members(2)
    method, seen = CLESPPlus(networks), []
    networks[0][1].bias.data += 1
    networks[0].register_forward_hook(lambda _, inputs, output: seen.append(output))
    with torch.no_grad():
        method._run(SOURCE, images())
    torch.testing.assert_close(seen[0], members(2)[0](images()))
    assert networks[0][1].bias.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("switch", "as_given"), [({}, 2), ({"despeckle": False, "flip": False}, 3), ({"filtered_views": False}, 4)]
)
def test_a_view_that_is_switched_off_leaves_the_images_as_given(switch, as_given):
    assert sum(torch.equal(view, images(40)) for view, _ in passes_of(switch, images(40))[1]) == as_given


def test_balancing_evens_out_a_batch_but_not_a_batch_smaller_than_the_class_count():
    probs = (torch.randn(200, 10, generator=torch.Generator().manual_seed(0)) + torch.arange(10) / 3).softmax(1)
    balanced = losses.balance(probs, torch.full((10,), 0.1), losses.batch_rate(200, 10))
    torch.testing.assert_close(balanced.mean(0), torch.full((10,), 0.1), atol=2e-3, rtol=0)
    sure = (torch.eye(1000)[:64] * 9).softmax(1)
    kept = losses.balance(sure, torch.full((1000,), 1e-3), losses.batch_rate(64, 1000))
    assert kept.diagonal().min() > 0.8 * sure[0, 0]


@pytest.mark.parametrize("batch", [1, 64])
def test_a_trial_costs_four_passes_and_it_learns_from_half_the_images(batch):
    networks, seen = members(), []
    networks[0].register_forward_hook(lambda _, inputs, output: seen.append((len(output), output.requires_grad)))
    method = CLESPPlus(networks, watch_skew=False, sharpness=0)
    method(images(1))
    method.reset()
    seen.clear()
    for part in images(64).split(batch):
        method(part)
    assert sum(count for count, _ in seen) == 4 * 64 + 32
    assert sum(count for count, has_gradient in seen if has_gradient) == 32


def test_trains_norm_layers_only_and_works_at_any_image_size():
    networks = members()
    before = weights(networks[0][0]), weights(networks[0][1])
    CLESPPlus(networks, watch_skew=False, sharpness=0)(images(64, side=21)[..., :13])
    assert unchanged(networks[0][0], before[0]) and not unchanged(networks[0][1], before[1])


def test_one_step_by_hand():
    """Two members whose logits are gain x (LayerNorm of two pixels), under SGD, with every candidate alike."""
    gains, signs = (1.0, 0.5), np.array([1.0] * 40 + [-1.0] * 24)
    gaps = np.r_[np.linspace(0.1, 0.9, 40), np.linspace(0.15, 0.85, 24)]
    batch = torch.tensor(0.5 + np.outer(signs * gaps / 2, [1, -1]), dtype=torch.float32).view(64, 1, 1, 2)
    networks = [nn.Sequential(nn.Flatten(), nn.LayerNorm(2, eps=1.0), nn.Linear(2, 2, bias=False)) for _ in gains]
    for member, gain in zip(networks, gains, strict=True):
        member[2].weight.data = gain * 4 * torch.eye(2)
    switches = dict(filtered_views=False, augment=False, balance=False, watch_skew=False, sharpness=0, pull=0)
    CLESPPlus(networks, Optim("SGD", 0.1, momentum=0), **switches)(batch)

    normalised = np.outer(signs * gaps / 2 / np.sqrt(gaps**2 / 4 + 1), [1, -1])
    raw = np.stack([gain * 4 * normalised for gain in gains])
    centred = raw - 0.5 * raw.mean(1, keepdims=True)

    def score_of(logits):
        votes = special.softmax(logits, 2).mean(0)
        chance = (votes.mean(0) ** 2).sum()
        return ((votes**2).sum(1).mean() - chance) / (1 - chance)

    rate = 0.1 * (1 - max(score_of(raw), score_of(centred))) * np.sqrt(64 / 192)
    targets = special.softmax(2 * (raw + 3 * centred)[0] / 4, 1)  # the surer member teaches
    surest = np.argsort(-targets.max(1))[:32]
    target = targets[surest]
    for member, gain, logits in zip(networks, gains, raw, strict=True):
        probs = special.softmax(logits[surest], 1)
        reverse = -probs * (np.log(target) - (probs * np.log(target)).sum(1, keepdims=True))
        by_output = gain * 4 * (probs - target + reverse) / 2 / 32 / len(gains)
        np.testing.assert_allclose(member[1].bias.detach(), -rate * by_output.sum(0), rtol=2e-3)
        scale_change = -rate * (by_output * normalised[surest]).sum(0)
        np.testing.assert_allclose(member[1].weight.detach() - 1, scale_change, rtol=2e-3)
        assert (scale_change > 0).all()  # it grows surer of what it was taught


@pytest.mark.parametrize(("batch", "left"), [(64, 0.5), (192, 0.125)])
def test_the_pull_takes_its_share_of_the_way_back_for_every_64_images(batch, left):
    shifts = []
    for pull in (0, 0.5):
        networks = members()
        CLESPPlus(networks, watch_skew=False, sharpness=0, augment=False, pull=pull)(images(batch))
        shifts.append(networks[0][1].bias)  # which starts at zero
    assert shifts[0].abs().min() > 0
    torch.testing.assert_close(shifts[1], left * shifts[0], atol=0, rtol=1e-4)


@pytest.mark.parametrize("watching", [True, False])
def test_nothing_is_learned_from_few_classes(watching):
    networks = members()
    for member in networks:
        member[-1].bias.data[0] += 100
    before = weights(networks[0])
    CLESPPlus(networks, watch_skew=watching, sharpness=0)(images(64))
    assert unchanged(networks[0], before) == watching


@pytest.mark.parametrize(
    "stream",
    [(), ("MODEL.MEMBERS", "demo:deep"), ("SETTING", "correlated"), ("TEST.BATCH_SIZE", 1, "CORRUPTION.NUM_EX", 100)],
)
def test_beats_the_unadapted_ensemble_on_the_demo(demo, finish, stream):
    words = ("CORRUPTION.TYPE", "[gaussian_blur,contrast]", "CORRUPTION.NUM_EX", 400, *stream)
    errors = [finish(*demo(name, *words)).record["mean_error"] for name in ("source", "clesp_plus")]
    assert errors[1] < errors[0] - 10


@pytest.mark.parametrize("revision", [1, 2])
def test_a_state_dict_of_an_earlier_revision_keeps_its_weights_and_its_optimizer(revision):
    saved = torch.load(ROOT / f"tests/stored/format{revision}/clesp_plus_state.pt")
    method = CLESPPlus(members(2))
    method(images(64))
    method.load_state_dict(saved)
    kept = {f"{name[:10]}network.{name[10:]}": value for name, value in saved.items() if name.startswith("members.")}
    assert torch.equal(method.optimizer.state[method.optimizer.trained[0]]["exp_avg"], saved["optimizer.first0"])
    torch.testing.assert_close({name: method.state_dict()[name] for name in kept}, kept, atol=0, rtol=0)
    assert not unchanged(method.members, weights(CLESPPlus(members(2)).members)) and method(images(60)).isfinite().all()


def test_a_finished_run_of_revision_1_is_named_as_such_and_never_pooled(demo, finish, command):
    old, new = (finish(*demo("clesp_plus", "RNG_SEED", seed)) for seed in (1, 2))
    assert old.record.pop("revision") == new.record["revision"] == 4
    (old.folder / "results.json").write_text(json.dumps(old.record))
    assert "a run of revision 1" in command(*demo("clesp_plus")).out
    rows = [line.partition("  ")[0] for line in command("report", "logs").out.splitlines()[2:4]]
    assert sorted(rows) == ["clesp_plus", "clesp_plus (revision 1)"]


def speckled(batch):
    noise = torch.rand(batch.shape, generator=torch.Generator().manual_seed(0))[:, :1]
    return batch.where(noise > 0.15, (noise < 0.075).float())


@pytest.mark.parametrize("way_back", [False, True])
def test_after_a_change_it_is_as_good_as_a_fresh_method(model, way_back):
    clean, labels = digits(held_out=True)
    before, after = (clean, 0.4 + 0.15 * clean)[:: -1 if way_back else 1]
    used = adapt(model)
    serve(used, before[:480])
    ours, fresh = (error(serve(method, after)[256:], labels[256:]) for method in (used, adapt(model)))
    assert ours < fresh + 2 < 20


def test_while_it_judges_that_it_hurts_the_unadapted_model_answers_and_it_comes_back(model):
    clean, labels = digits(held_out=True)
    skewed, method = shuffled(clean[(labels < 2) | (torch.arange(800) % 40 == 0)]).repeat(2, 1, 1, 1), adapt(model)
    serve(method, skewed)
    assert method.health()["verdict"] == "hurts"
    torch.testing.assert_close(method(skewed[:64]), serve(model, skewed[:64]))
    assert error(serve(method, 0.4 + 0.15 * clean), labels) < 20 and method.health()["verdict"] == "helps"


def test_only_the_shipped_benchmarks_ask_for_mirroring(model):
    names = [
        "clesp_plus",
        *(f"cfgs/{data}/clesp_plus.yaml" for data in ("folder", "zero_shot", "cifar10c", "imagenetr")),
    ]
    assert [adapt(model, name).method.flip for name in names] == [False, False, False, True, True]
    assert not adapt(model, "roid", **{"MODEL.ADD_VIEWS": True}).method.flip


def test_the_export_holds_the_winning_view_and_needs_only_torch(model, tmp_path):
    clean, labels = digits(held_out=True)
    noisy, method = speckled(clean), adapt(model)
    live, plain = error(serve(method, noisy), labels), method.export()
    own_class = method.export(view=False)
    assert plain.exported_as == "despeckled" and type(own_class) is type(model) and len(own_class) == len(model)
    assert error(serve(plain, noisy, 1), labels) < min(live + 3, error(serve(own_class, noisy), labels) - 3)
    torch.save((plain, noisy[:4], serve(plain, noisy[:4])), "plain.pt")
    script = "import sys, torch; m, x, y = torch.load('plain.pt', weights_only=False)"
    script += "; print(m(x).allclose(y), 'tta_plugins' in sys.modules)"
    assert python("-c", script, path=[tmp_path]).stdout.split() == ["True", "False"]


@pytest.mark.parametrize(
    "gain", [torch.zeros(0), 1 + torch.arange(3 * 8 * 8).view(3, 8, 8) / 200], ids=["median", "gain"]
)
def test_a_frozen_view_survives_saving_and_torch_export_and_takes_other_sizes(gain):
    mean, std = torch.tensor(0.4), torch.tensor(0.2)
    torch.save(filters.as_layer(gain, mean, std), saved := io.BytesIO())
    layer, batch = torch.load(io.BytesIO(saved.getvalue()), weights_only=False), (images(2) - mean) / std
    expected = filters.restored(filters.dct(images(2)), gain) if gain.numel() else filters.despeckled(images(2))
    torch.testing.assert_close(torch.export.export(layer, (batch,)).module()(batch), (expected - mean) / std)
    assert layer(images(1, side=13)).shape == (1, 3, 13, 13)


def test_saved_members_keep_their_view(demo, finish):
    words = ("CORRUPTION.TYPE", "gaussian_noise", "CORRUPTION.NUM_EX", 800, "MODEL.SAVE_ADAPTED", True)
    live = finish(*demo("clesp_plus", *words))
    folder = live.folder / "members/gaussian_noise5"
    assert filters.VIEW in torch.load(folder / "member0.pt")
    saved = finish("--cfg", folder / "members.yaml", "MODEL.ADAPTATION", "source")
    assert saved.record["mean_error"] < live.record["mean_error"] + 3
