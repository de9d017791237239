import json

import numpy as np
import pytest
import torch
from helpers import ROOT, images, members, unchanged, weights
from scipy import fft, ndimage, special
from torch import nn

from tta_plugins import CLESPPlus, Optim
from tta_plugins.core import losses
from tta_plugins.core.method import Method
from tta_plugins.methods import views
from tta_plugins.methods.clesp_plus import BlendedStatistics
from tta_plugins.methods.stream_tests import CANDIDATES, SOURCE
from tta_plugins.methods.views import DESPECKLED, RESTORED, Memory, score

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
    smoothed, despeckled = views.smoothed(batch), views.despeckled(batch)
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
    view = with_natural_spectrum(natural_images(given).clamp(0, 1), Memory())
    torch.testing.assert_close(view, natural_images(restored).clamp(0, 1), atol=0.03, rtol=0)


def test_the_score_by_hand():
    votes = torch.tensor([[[0.9, 0.1], [0.3, 0.7]]]).log()
    on_one_image, by_chance = (0.82 + 0.58) / 2, 0.6**2 + 0.4**2
    expected = (on_one_image - by_chance) / (1 - by_chance)
    assert score(RESTORED, votes, Memory()) == pytest.approx(expected, abs=1e-3)
    assert score(SOURCE, votes, Memory()) == pytest.approx(expected + 0.08 / 2, abs=1e-3)


def test_among_many_classes_crowded_answers_lose_to_even_ones_that_are_less_sure():
    crowded = 30 * torch.eye(1000)[torch.arange(200) % 20][None]
    assert score(RESTORED, crowded, Memory()) == pytest.approx(1 - 0.15 * np.log(10), abs=1e-3)
    assert score(RESTORED, 11 * torch.eye(1000)[None, :200], Memory()) > score(RESTORED, crowded, Memory())


def test_members_that_collapse_agree_perfectly_and_get_little_weight():
    collapsed = sure_of(0 * EVEN).repeat(2, 1, 1)
    half_agreeing = torch.stack([sure_of(EVEN), sure_of(torch.cat([EVEN[:100], (EVEN[100:] + 1) % 10]))])
    logits, leader, _ = weighed(lambda each: half_agreeing if each is TAPERED else collapsed, Memory(), sharpness=3.0)
    odds = np.exp(3 * (0.75 - 0.1) / 0.9)  # two votes match on half the images, and on half the draws elsewhere
    weight = odds / (odds + 2 + np.exp(3 * 0.008))
    torch.testing.assert_close(logits, collapsed.lerp(half_agreeing, weight), atol=0.01, rtol=0)
    assert leader is TAPERED


def who_runs(best_by_batch, size=200):
    """The best candidate is sure of even classes, and the others of one class."""
    memory, ran = Memory(), []
    for best in best_by_batch:
        ran.append(set())

        def logits_of(candidate, best=best):
            ran[-1].add(candidate)
            return sure_of(EVEN[:size] * (candidate is best))[None]

        weighed(logits_of, memory, 30.0)
    return ran


def test_losers_rest_and_are_tried_again_after_2048_images():
    everyone, awake = set(CANDIDATES), {TAPERED, RESTORED}
    assert who_runs([TAPERED] * 13) == [everyone, *[awake] * 10, everyone, awake]
    assert who_runs([TAPERED] * 4, size=64) == [*[everyone] * 3, awake]


def test_a_change_wakes_the_resting_candidates_on_that_very_batch():
    ran = who_runs([RESTORED, RESTORED, DESPECKLED, DESPECKLED])
    assert ran == [set(CANDIDATES), {RESTORED}, set(CANDIDATES), {DESPECKLED, RESTORED}]


@pytest.mark.parametrize(
    ("candidate", "layers", "early_only", "shares"),
    [
        (SOURCE, 3, False, [0, 0, 0]),
        (TAPERED, 6, False, [1, 0.75, 0.5, 0.25, 0, 0]),
        (RESTORED, 12, False, [0.35] * 12),
        (RESTORED, 12, True, [0.35] * 4 + [0] * 8),
        (DESPECKLED, 5, False, [0.8] * 5),
    ],
)
def test_the_shares_by_layer(candidate, layers, early_only, shares):
    assert candidate.shares(layers, early_only) == pytest.approx(shares)


def test_statistics_are_blended_by_their_share():
    layer, batch = nn.BatchNorm1d(1).eval(), torch.tensor([[1.0], [5.0]]).repeat(16, 1)  # mean 3 and variance 4
    with BlendedStatistics([layer], Memory()).blending("a", [0.35]):
        torch.testing.assert_close(layer(batch), (batch - 3 * 0.35) / (1 + 3 * 0.35) ** 0.5, atol=1e-4, rtol=0)


def test_statistics_from_single_images_reach_those_of_the_whole_batch():
    member, batch = nn.BatchNorm2d(3).eval(), images(4)
    with BlendedStatistics([member], Memory()).blending("a", [1.0]):
        outputs = torch.cat([member(image[None]) for _ in range(32) for image in batch])
    expected = nn.functional.batch_norm(batch, None, None, training=True)
    torch.testing.assert_close(outputs[-4:], expected, atol=0.15, rtol=0.05)


def orders(labels, batch):
    memory, found = Memory(), []
    for part in torch.eye(10)[labels].split(batch):
        judge_classes(part, part, memory)
        found.append(is_ordered(memory))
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
    prior = judge_classes(probs, probs, Memory()).log_prior[-1].softmax(0)
    torch.testing.assert_close(prior, torch.tensor([8.5 / 9, 0.5 / 9]))


@pytest.mark.parametrize(("rare", "look_even", "prior"), [(100, True, 0.5), (65, False, 0.5), (10, False, 10.5 / 201)])
def test_shuffled_uneven_classes_stop_learning_and_few_give_a_prior(rare, look_even, prior):
    probs = torch.eye(2)[shuffled((torch.arange(200) < rare).long())]
    classes = judge_classes(probs, probs, Memory())
    assert (classes.look_even, classes.log_prior.softmax(0)[1].item()) == (look_even, pytest.approx(prior))


def passes_of(method_arguments, batch, **style):
    """What the first of two members is given and answers, pass by pass, on `batch`."""
    networks, seen = members(2, **style), []
    method = CLESPPlus(networks, **method_arguments)
    networks[0].register_forward_hook(lambda _, inputs, output: seen.append((inputs[0], output)))
    return Method.forward(method, batch), seen


@pytest.mark.parametrize(("norm", "centring"), [(lambda width: nn.GroupNorm(2, width), 0.5), (nn.BatchNorm2d, 0)])
def test_without_sharpness_the_answer_is_the_mean_of_the_source_and_three_centred_candidates(norm, centring):
    """With a single BatchNorm layer the share is 1, which leaves nothing to centre."""
    answer, seen = passes_of({"sharpness": 0, "watch_skew": False}, images(40), norm=norm)
    source, *others = (output for _, output in seen)
    centred = [logits - centring * logits.mean(0) for logits in others]
    torch.testing.assert_close(answer[0], (source + sum(centred)) / 4)
    torch.testing.assert_close(seen[2][0], views.despeckled(images(40).flip(3)))


def test_the_source_candidate_stays_the_unadapted_member():
    networks = members(2)
    method, seen = CLESPPlus(networks), []
    networks[0][1].bias.data += 1
    networks[0].register_forward_hook(lambda _, inputs, output: seen.append(output))
    method.predict(images())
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

    rate = 0.1 * (1 - max(score_of(raw) + 0.04, score_of(centred))) * np.sqrt(64 / 192)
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
def test_a_state_dict_of_an_earlier_revision_keeps_its_weights_its_optimizer_and_its_waiting_images(revision):
    saved = torch.load(ROOT / f"tests/stored/format{revision}/clesp_plus_state.pt")
    method = CLESPPlus(members(2))
    method(images(64))
    method.load_state_dict(saved)
    kept = {name: value for name, value in saved.items() if name.startswith(("members.", "optimizer.", "_extra_state"))}
    torch.testing.assert_close({name: method.state_dict()[name] for name in kept}, kept, atol=0, rtol=0)
    assert not unchanged(method.members, weights(nn.ModuleList(members(2)))) and method(images(60)).isfinite().all()


def test_arguments_and_keys_that_lost_their_meaning_are_accepted_with_a_note(demo, finish):
    with pytest.warns(UserWarning, match="swap_views .* has no effect any more"):
        CLESPPlus(members(), swap_views=False)
    for value in (True, False):
        run = finish(*demo("clesp_plus", "CLESP_PLUS.SWAP_VIEWS", value))
        assert run.log.count("has no effect any more") == 1
        assert "CLESP_PLUS.SWAP_VIEWS" not in run.record["hyperparameters"]


def test_a_finished_run_of_revision_1_is_named_as_such_and_never_pooled(demo, finish, command):
    old, new = (finish(*demo("clesp_plus", "RNG_SEED", seed)) for seed in (1, 2))
    assert old.record.pop("revision") == new.record["revision"] == 3
    (old.folder / "results.json").write_text(json.dumps(old.record))
    assert "a run of revision 1" in command(*demo("clesp_plus")).out
    rows = [line.partition("  ")[0] for line in command("report", "logs").out.splitlines()[2:4]]
    assert sorted(rows) == ["clesp_plus", "clesp_plus (revision 1)"]


@pytest.mark.parametrize(
    ("sure", "contradicted", "stops"), [(32, 8, True), (33, 8, False), (20, 7, False), (64, 64, True), (0, 0, False)]
)
def test_mirroring_stops_after_eight_contradictions_in_a_quarter_of_the_sure_answers(sure, contradicted, stops):
    labels, memory = EVEN[:64], Memory()
    mirrored = sure_of(torch.where(torch.arange(64) < contradicted, (labels + 1) % 10, labels))
    mirrored[sure:] = 0.1 * torch.eye(10)[(labels[sure:] + 1) % 10]  # another class, but unsure of it
    assert notice_misleading_mirror(mirrored[None], sure_of(labels)[None], memory) == stops
    assert mirror_misleads(memory) == stops


def test_only_a_streams_first_images_can_stop_the_mirroring():
    memory, right, wrong = Memory(), sure_of(EVEN)[None], sure_of((EVEN + 1) % 10)[None]
    notice_misleading_mirror(right, right, memory)
    assert not notice_misleading_mirror(wrong, right, memory)
    assert not mirror_misleads(memory)
