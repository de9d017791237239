import numpy as np
import pytest
import torch
from helpers import images, members, network, unchanged, weights
from scipy import ndimage

from tta_plugins import CLESPPlus
from tta_plugins.methods.parts import class_mix, views
from tta_plugins.methods.parts.lookout import Lookout
from tta_plugins.methods.parts.plain_lookout import PlainLookout
from tta_plugins.methods.parts.sighting import Switches
from tta_plugins.methods.parts.view_statistics import SPAN, ViewStatistics

ALL_ON = Switches(smooth=True, despeckle=True, flip=True, swap=True, sharpness=30, watch_skew=True)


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


@pytest.mark.parametrize(
    ("switch", "passes_as_given"),
    [({}, [0]), ({"despeckle": False}, [0, 2]), ({"filtered_views": False}, [0, 1, 2]), ({"augment": False}, [0, 3])],
)
def test_a_view_that_is_switched_off_leaves_the_images_as_given(switch, passes_as_given):
    networks, seen, batch = members(), [], images(64)
    networks[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    CLESPPlus(networks, **switch)(batch)
    assert [number for number, view in enumerate(seen) if torch.equal(view, batch)] == passes_as_given


def test_the_views_are_weighted_by_agreement():
    logits, agreements = torch.tensor([0.0, 8.0]).view(2, 1, 1, 1), torch.tensor([0.8, 0.9])
    assert views.merge(logits, agreements, sharpness=10 * np.log(3)).item() == pytest.approx(6)  # odds of 1 to 3
    assert views.merge(logits, agreements, sharpness=0).item() == 4


def test_without_sharpness_the_answer_is_the_plain_mean_of_the_three_passes():
    networks, answers = members(), []
    for member in networks:
        member.register_forward_hook(lambda _, inputs, output: answers.append(output))
    merged = CLESPPlus(networks, sharpness=0, use_prior=False)(images(64))
    torch.testing.assert_close(merged, torch.stack(answers[: 3 * len(networks)]).mean(0))


def third_views(best, size=40, swap=True, classes=10):
    """The view of the third pass over four batches, for two members that agree on the `best` view alone."""
    batch, shown = images(size), []
    named = {"given": batch, "smoothed": views.smoothed(batch, flip=True), "despeckled": views.despeckled(batch)}

    def member_logits(view):
        shown.append(next(name for name, known in named.items() if torch.equal(known, view)))
        answer = torch.eye(10)[torch.arange(size) % classes]
        return torch.stack([2 * answer, answer.roll(int(shown[-1] != best), 1)])

    lookout = Lookout(torch.nn.ModuleList(), ALL_ON._replace(swap=swap))
    for _ in range(4):
        lookout(member_logits, batch, remember=True)
    return shown[2::3]


def test_the_third_pass_settles_on_the_view_that_the_members_agree_on():
    assert third_views("given") == ["despeckled", "given", "given", "given"]
    assert third_views("despeckled") == ["despeckled"] * 4
    assert third_views("smoothed") == ["despeckled", "given"] * 2
    assert third_views("given", swap=False) == third_views("given", size=20) == ["despeckled"] * 4


def test_in_a_skewed_stream_the_despeckled_view_stays_with_the_probe():
    assert third_views("despeckled", classes=2) == ["despeckled", "given", "given", "given"]


def sighting_without_batch_norm(logits_per_view, batch, switches=ALL_ON):
    """The last skew, and the answers to the last 40 samples, for three views of (members, samples, classes)."""
    lookout, merged = PlainLookout(switches), []
    for part in torch.stack(logits_per_view).split(batch, dim=2):
        answers = list(part)
        seen = lookout(lambda _, answers=answers: answers.pop(0), images(batch), remember=True)
        merged.append(seen.logits)
    return seen.skew.item(), torch.cat(merged, dim=1)[:, -40:]


def even_logits():
    """Two members that name each of ten classes in turn."""
    return torch.eye(10).repeat(2, 20, 1)


def one_class_logits():
    """Two members that are sure of class 0, each with noise of its own."""
    return 9 * torch.eye(10)[0] + torch.randn(2, 200, 10, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("batch", [1, 40])
def test_without_batch_norm_centring_undoes_a_collapse(batch):
    collapsed = even_logits() + torch.eye(10)[:2, None] * torch.tensor([5, 3]).view(2, 1, 1)  # each to another class
    skew, answers = sighting_without_batch_norm([collapsed] * 3, batch)
    assert skew == 0
    torch.testing.assert_close(answers, even_logits()[:, -40:] - 0.1, atol=0.05, rtol=0)


@pytest.mark.parametrize("batch", [1, 40])
def test_without_batch_norm_skewed_classes_are_not_centred_away(batch):
    logits = one_class_logits()
    skew, answers = sighting_without_batch_norm([logits] * 3, batch)
    assert skew == 1
    torch.testing.assert_close(answers, logits[:, -40:])
    assert sighting_without_batch_norm([logits] * 3, batch, ALL_ON._replace(watch_skew=False))[0] == 0


@pytest.mark.parametrize("batch", [1, 40])
@pytest.mark.parametrize("even_view", range(3))
def test_without_batch_norm_one_view_with_even_classes_rules_out_skew_and_decides(even_view, batch):
    logits = [one_class_logits()] * 3
    logits[even_view] = even_logits()
    skew, answers = sighting_without_batch_norm(logits, batch)
    assert skew == 0
    torch.testing.assert_close(answers.softmax(2), even_logits()[:, -40:].softmax(2), atol=0.01, rtol=0)


def test_without_batch_norm_centring_counts_for_little_where_the_members_agree_less_with_it():
    logits = even_logits()
    # Each member rules a class out for half of the samples. Centred, it would name that class for the other half.
    logits[0, 1::2, 0], logits[1, 1::2, 2] = -20, -20
    _, answers = sighting_without_batch_norm([logits] * 3, 40)
    torch.testing.assert_close(answers, logits[:, -40:], atol=0.05, rtol=0)


def test_balancing_evens_out_a_batch_but_not_a_batch_smaller_than_the_class_count():
    probs = (torch.randn(200, 10, generator=torch.Generator().manual_seed(0)) + torch.arange(10) / 3).softmax(1)
    balanced = class_mix.balance(probs, torch.full((10,), 0.1), class_mix.batch_share(200, 10))
    torch.testing.assert_close(balanced.mean(0), torch.full((10,), 0.1), atol=2e-3, rtol=0)
    sure = (torch.eye(1000)[:64] * 9).softmax(1)
    kept = class_mix.balance(sure, torch.full((1000,), 1e-3), class_mix.batch_share(64, 1000))
    assert kept.diagonal().min() > 0.8 * sure[0, 0]


@pytest.mark.parametrize(("classes", "batch"), [(10, 200), (100, 200), (1000, 64)])
def test_concentration_is_near_zero_for_even_classes_whatever_their_number(classes, batch):
    labels = torch.randint(classes, (batch,), generator=torch.Generator().manual_seed(0))
    assert abs(class_mix.concentration(labels.bincount(minlength=classes) / batch, batch)) < 0.01
    assert class_mix.concentration((labels % 2).bincount(minlength=classes) / batch, batch) > 0.35


def test_statistics_from_single_images_reach_those_of_the_whole_batch():
    member = torch.nn.BatchNorm2d(3).eval()
    statistics, batch = ViewStatistics(torch.nn.ModuleList([member]), views=1), images(4)
    with statistics.of_view(0, torch.tensor(0.0), remember=True):
        outputs = torch.cat([member(image[None]) for _ in range(4 * SPAN) for image in batch])
    expected = torch.nn.functional.batch_norm(batch, None, None, training=True)
    torch.testing.assert_close(outputs[-4:], expected, atol=0.15, rtol=0.05)


@pytest.mark.parametrize("batch", [1, 64])
def test_costs_four_forward_passes_and_one_backward_pass_per_image(batch):
    networks, seen = members(), []
    networks[0].register_forward_hook(lambda _, inputs, output: seen.append((len(output), output.requires_grad)))
    method = CLESPPlus(networks)
    for part in images(64).split(batch):
        method(part)
    assert sum(count for count, _ in seen) == 4 * 64
    assert sum(count for count, has_gradient in seen if has_gradient) == 64


def test_trains_norm_layers_only_and_works_at_any_image_size():
    networks = members()
    before = weights(networks[0][0]), weights(networks[0][1])
    CLESPPlus(networks, watch_skew=False)(images(64, side=21)[..., :13])
    assert unchanged(networks[0][0], before[0]) and not unchanged(networks[0][1], before[1])


def test_a_member_without_batch_norm_takes_a_tenth_of_the_step():
    networks = [*members(2), network(norm=lambda width: torch.nn.GroupNorm(2, width))]
    CLESPPlus(networks, watch_skew=False, pull=0)(images(200))
    # Adam's first step is as long as its learning rate, and the shifts start at zero.
    assert [member[1].bias.abs().max().item() for member in networks] == pytest.approx([2e-3, 2e-3, 2e-4], rel=1e-3)


@pytest.mark.parametrize("stream", [(), ("SETTING", "correlated"), ("TEST.BATCH_SIZE", 1, "CORRUPTION.NUM_EX", 100)])
def test_beats_the_unadapted_ensemble_on_the_demo(demo, finish, stream):
    words = ("CORRUPTION.TYPE", "[gaussian_blur,contrast]", "CORRUPTION.NUM_EX", 400, *stream)
    errors = [finish(*demo(name, *words)).record["mean_error"] for name in ("source", "clesp_plus")]
    assert errors[1] < errors[0] - 10


def test_a_baseline_given_the_views_learns_as_it_does_without(demo, finish):
    runs = [finish(*demo("tent", "MODEL.SAVE_ADAPTED", True, "MODEL.ADD_VIEWS", on)) for on in (False, True)]
    saved = [torch.load(run.folder / "members/pixelate5/member0.pt") for run in runs]
    torch.testing.assert_close(*saved, atol=0, rtol=0)
    assert not runs[0].predicts_as(runs[1])
