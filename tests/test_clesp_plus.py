import json

import numpy as np
import pytest
import torch
from helpers import ROOT, images, members, network, unchanged, weights
from scipy import fft, ndimage
from torch import nn

from tta_plugins import CLESPPlus
from tta_plugins.methods.clesp_plus import order
from tta_plugins.methods.clesp_plus.selection import DESPECKLED, NORM, RESTORED, SOURCE, Selection, kappa
from tta_plugins.methods.clesp_plus.spectrum import NaturalSpectrum
from tta_plugins.methods.clesp_plus.statistics import Blend, BlendedStatistics
from tta_plugins.methods.parts import class_mix, views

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
    smoothed, despeckled = views.smoothed(batch, flip=True), views.despeckled(batch)
    np.testing.assert_allclose(smoothed, smooth(batch.numpy()[..., ::-1], 0.2), atol=1e-6)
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
    view = NaturalSpectrum(32)(natural_images(given).clamp(0, 1), remember=True)
    torch.testing.assert_close(view, natural_images(restored).clamp(0, 1), atol=0.03, rtol=0)


def test_kappa_by_hand():
    assert kappa(torch.tensor(0.8), torch.tensor([0.5, 0.5])).item() == pytest.approx(0.6, abs=1e-3)
    assert kappa(torch.tensor(1.0), torch.tensor([1.0, 0.0])).item() == 0


def test_members_that_collapse_agree_perfectly_and_get_no_weight():
    collapsed = sure_of(0 * EVEN).repeat(2, 1, 1)
    half_agreeing = torch.stack([sure_of(EVEN), sure_of(torch.cat([EVEN[:100], (EVEN[100:] + 1) % 10]))])
    selection = Selection(256, sharpness=3.0)
    found = selection(torch.stack([collapsed, half_agreeing, half_agreeing]), selection.running(), remember=True)
    odds = np.exp(3 * (0.75 - 0.1) / 0.9)  # two votes match on half the images, and on half the draws elsewhere
    np.testing.assert_allclose(found, np.array([1, odds, odds]) / (1 + 2 * odds), atol=1e-3)


@pytest.mark.parametrize(("best", "alternating"), [(SOURCE, {NORM, DESPECKLED}), (DESPECKLED, {SOURCE, NORM})])
def test_the_best_candidate_always_runs_and_the_losers_take_turns(best, alternating):
    selection, rested = Selection(256, 30.0), []
    for _ in range(5):
        running = selection.running()
        ran = running.argmax(1).tolist()
        rested += [candidate for candidate in range(4) if candidate not in ran]
        selection(torch.stack([sure_of(EVEN * (candidate == best))[None] for candidate in ran]), running, True)
    assert set(rested[:2]) == alternating and rested[2:] == rested[:3] and RESTORED not in rested


@pytest.mark.parametrize(
    ("layers", "depth", "early_only", "share"),
    [(21, 0, False, 0.35), (21, 6, True, 0.35), (21, 7, True, 0), (5, 4, False, 0.8)],
)
def test_statistics_are_blended_by_their_share(layers, depth, early_only, share):
    member = nn.Sequential(*(nn.BatchNorm1d(1) for _ in range(layers))).eval()
    batch = torch.tensor([[1.0], [5.0]]).repeat(16, 1)  # mean 3 and variance 4, against the stored 0 and 1
    blend = Blend(torch.ones(1), torch.tensor(0.35), torch.tensor(early_only), remember=True)
    with BlendedStatistics(nn.ModuleList([member]), 32).blending(blend):
        torch.testing.assert_close(
            member[depth](batch), (batch - 3 * share) / (1 + 3 * share) ** 0.5, atol=1e-4, rtol=0
        )


def test_statistics_from_single_images_reach_those_of_the_whole_batch():
    member, batch = nn.BatchNorm2d(3).eval(), images(4)
    blend = Blend(torch.ones(1), torch.tensor(1.0), torch.tensor(False), remember=True)
    with BlendedStatistics(nn.ModuleList([member]), 32).blending(blend):
        outputs = torch.cat([member(image[None]) for _ in range(32) for image in batch])
    expected = nn.functional.batch_norm(batch, None, None, training=True)
    torch.testing.assert_close(outputs[-4:], expected, atol=0.15, rtol=0.05)


def orders(labels, batch):
    judge = order.Order(256)
    return [judge(part, part, remember=True)[0].item() for part in torch.eye(10)[labels].split(batch)]


@pytest.mark.parametrize("batch", [1, 50])
@pytest.mark.parametrize("labels", [EVEN, EVEN % 3, (EVEN == 0).long(), 0 * EVEN], ids=["even", "few", "rare", "one"])
def test_neither_few_classes_nor_collapse_pass_for_order(labels, batch):
    assert not any(orders(shuffled(labels.repeat(3)), batch))


def test_a_stream_is_ordered_from_its_first_change_of_class_through_long_runs_until_it_is_shuffled():
    stream = torch.cat([torch.arange(3).repeat_interleave(1000), shuffled(EVEN.repeat(5))])
    assert orders(stream, 200) == [False] * 5 + [True] * 12 + [False] * 3


def test_the_prior_is_the_neighbours_mean_with_an_even_mix_as_one_more():
    probs = torch.eye(2)[[1] + [0] * 8 + [1]]
    torch.testing.assert_close(order.log_prior(probs, 1).exp(), torch.tensor([[8.5 / 9, 0.5 / 9]]))


def passes_of(method_arguments, batch, **style):
    """What the first of two members is given and answers, pass by pass, on `batch`."""
    networks, seen = members(2, **style), []
    method = CLESPPlus(networks, **method_arguments)
    networks[0].register_forward_hook(lambda _, inputs, output: seen.append((inputs[0], output)))
    return method.step(batch), seen


@pytest.mark.parametrize(("norm", "centring"), [(lambda width: nn.GroupNorm(2, width), 0.5), (nn.BatchNorm2d, 0)])
def test_without_sharpness_the_answer_is_the_mean_of_the_source_and_two_centred_views(norm, centring):
    """With a single BatchNorm layer the share is 1, which leaves nothing to centre."""
    answer, seen = passes_of({"sharpness": 0}, images(40), norm=norm)
    source, despeckled, restored = (output for _, output in seen)
    centred = [logits - centring * logits.mean(0) for logits in (despeckled, restored)]
    torch.testing.assert_close(answer[0], (source + sum(centred)) / 3)
    torch.testing.assert_close(seen[1][0], views.despeckled(images(40).flip(3)))


def test_the_source_candidate_stays_the_unadapted_member():
    networks = members(2)
    method, seen = CLESPPlus(networks), []
    networks[0][1].bias.data += 1
    networks[0].register_forward_hook(lambda _, inputs, output: seen.append(output))
    method.predict(images())
    torch.testing.assert_close(seen[0], members(2)[0](images()))
    assert networks[0][1].bias.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("switch", "as_given"), [({}, 1), ({"despeckle": False, "flip": False}, 2), ({"filtered_views": False}, 3)]
)
def test_a_view_that_is_switched_off_leaves_the_images_as_given(switch, as_given):
    assert sum(torch.equal(view, images(40)) for view, _ in passes_of(switch, images(40))[1]) == as_given


def test_balancing_evens_out_a_batch_but_not_a_batch_smaller_than_the_class_count():
    probs = (torch.randn(200, 10, generator=torch.Generator().manual_seed(0)) + torch.arange(10) / 3).softmax(1)
    balanced = class_mix.balance(probs, torch.full((10,), 0.1), class_mix.batch_rate(200, 10))
    torch.testing.assert_close(balanced.mean(0), torch.full((10,), 0.1), atol=2e-3, rtol=0)
    sure = (torch.eye(1000)[:64] * 9).softmax(1)
    kept = class_mix.balance(sure, torch.full((1000,), 1e-3), class_mix.batch_rate(64, 1000))
    assert kept.diagonal().min() > 0.8 * sure[0, 0]


@pytest.mark.parametrize("batch", [1, 64])
def test_costs_three_passes_and_learns_from_every_other_image(batch):
    networks, seen = members(), []
    networks[0].register_forward_hook(lambda _, inputs, output: seen.append((len(output), output.requires_grad)))
    method = CLESPPlus(networks)
    for part in images(64).split(batch):
        method(part)
    assert sum(count for count, _ in seen) == 3 * 64 + 32
    assert sum(count for count, has_gradient in seen if has_gradient) == 32


def test_trains_norm_layers_only_and_works_at_any_image_size():
    networks = members()
    before = weights(networks[0][0]), weights(networks[0][1])
    CLESPPlus(networks, watch_skew=False, sharpness=0)(images(64, side=21)[..., :13])
    assert unchanged(networks[0][0], before[0]) and not unchanged(networks[0][1], before[1])


def test_a_member_without_batch_norm_takes_a_tenth_of_the_step():
    networks = [*members(2), network(norm=lambda width: torch.nn.GroupNorm(2, width))]
    CLESPPlus(networks, watch_skew=False, sharpness=0, pull=0)(images(200))
    # Adam's first step is as long as its rate, which 10 samples per class quarter, and the shifts start at zero.
    assert [member[1].bias.abs().max().item() for member in networks] == pytest.approx([5e-4, 5e-4, 5e-5], rel=1e-3)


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


def test_a_baseline_given_the_views_learns_as_it_does_without(demo, finish):
    runs = [finish(*demo("tent", "MODEL.SAVE_ADAPTED", True, "MODEL.ADD_VIEWS", on)) for on in (False, True)]
    saved = [torch.load(run.folder / "members/pixelate5/member0.pt") for run in runs]
    torch.testing.assert_close(*saved, atol=0, rtol=0)
    assert not runs[0].predicts_as(runs[1])


def test_a_state_dict_of_revision_1_keeps_its_weights_and_its_optimizer():
    saved = torch.load(ROOT / "tests/stored/format1/clesp_plus_state.pt")
    method = CLESPPlus(members(2))
    method(images(64))
    method.load_state_dict(saved)
    kept = {name: value for name, value in saved.items() if name.startswith(("members.", "optimizer."))}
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
    assert old.record.pop("revision") == new.record["revision"] == 2
    (old.folder / "results.json").write_text(json.dumps(old.record))
    assert "a run of revision 1" in command(*demo("clesp_plus")).out
    rows = [line.partition("  ")[0] for line in command("report", "logs").out.splitlines()[2:4]]
    assert sorted(rows) == ["clesp_plus", "clesp_plus (revision 1)"]
