import json

import pytest
import torch
from helpers import ROOT, corrupted_digits, error, images, members, python, serve, unchanged, weights
from torch import nn
from torch.utils._pytree import tree_leaves

from tta_plugins import CLESPPlus, Optim, UserError, adapt
from tta_plugins.data.digits import digits
from tta_plugins.methods.clesp_plus.candidates import SOURCE
from tta_plugins.models import filters

CLEAN, LABELS = digits(held_out=True)
FADED = 0.4 + 0.15 * CLEAN


def shuffled(batch):
    return batch[torch.randperm(len(batch), generator=torch.Generator().manual_seed(0))]


def noise(count, seed=0):
    """Images that are all of one condition."""
    return torch.rand(count, 3, 16, 16, generator=torch.Generator().manual_seed(seed))


def passes_of(batches, count=1, **options):
    """For each batch, what the first member is given and answers, pass by pass."""
    networks, seen = members(count, norm=lambda width: nn.GroupNorm(2, width)), []
    method = CLESPPlus(networks, **options)
    method.admit(batches[0])
    networks[0].register_forward_hook(lambda _, inputs, output: seen[-1].append((inputs[0], output)))
    answers = [seen.append([]) or method.adapt(batch) for batch in batches]
    return answers, seen


@pytest.mark.parametrize(
    ("passes", "answered", "learned_from"),
    [(1, [240, 20, 20, 20], 40), (1.25, [240, 75, 20, 20], 50), (3, [240, 240, 240, 20], 120)],
)
def test_passes_says_how_much_work_an_image_gets(passes, answered, learned_from):
    _, (first, later) = passes_of([noise(240), noise(240, 1)], passes=passes, sharpness=0, watch_skew=False)
    assert [len(output) for _, output in first] == [240] * 4 + [learned_from] * 2
    assert [len(output) for _, output in later] == answered + [learned_from] * 2


def test_without_sharpness_the_answer_is_the_mean_of_the_four_candidates():
    (answer,), (seen,) = passes_of([noise(40)], 2, sharpness=0, watch_skew=False, use_mixture=False, flip=True)
    torch.testing.assert_close(answer[0], sum(output for _, output in seen) / 4)
    torch.testing.assert_close(seen[2][0], filters.despeckled(noise(40)).flip(3))


def test_every_image_gets_its_own_answer_whatever_its_group_and_its_place_in_it():
    (model,) = members(1, norm=lambda width: nn.GroupNorm(2, width))
    method = CLESPPlus([model], Optim(lr=0), filtered_views=False, use_mixture=False, sharpness=0, watch_skew=False)
    for seed in range(3):
        batch = shuffled(torch.cat([noise(200, seed), 0.05 * noise(100, seed)]))
        torch.testing.assert_close(method(batch), model(batch))
    assert len(method.describe_conditions()) == 2


def test_the_source_candidate_stays_the_unadapted_member():
    networks = members(2)
    method = CLESPPlus(networks)
    networks[0][1].bias.data += 1
    with torch.no_grad():
        torch.testing.assert_close(method._run(0, SOURCE, images()).logits[:, 0, 0], members(2)[0](images()))
    assert networks[0][1].bias.tolist() == [1] * 4


@pytest.mark.parametrize(("switch", "as_given"), [({}, 2), ({"despeckle": False}, 3), ({"filtered_views": False}, 4)])
def test_a_view_that_is_switched_off_leaves_the_images_as_given(switch, as_given):
    _, (seen,) = passes_of([noise(40)], **switch)
    assert sum(torch.equal(view, noise(40)) for view, _ in seen) == as_given


def test_each_of_three_cameras_does_about_as_well_as_alone_and_health_names_them(model):
    cameras = [CLEAN[:256], FADED[256:512], corrupted_digits("gaussian_noise")[0][512:768]]
    method = adapt(model)
    shared = serve(method, torch.stack(cameras, dim=1).flatten(0, 1), 48).unflatten(0, (256, 3))
    for own, camera, labels in zip(shared.unbind(1), cameras, LABELS[:768].split(256), strict=True):
        assert error(own, labels) < error(serve(adapt(model), camera, 16), labels) + 3
    conditions = method.health()["conditions"][:3]
    assert [each["share"] for each in conditions] == pytest.approx([100 / 3] * 3, abs=3)
    (faded,) = (each for each in conditions if each["condition"] == method.method.conditions_of(FADED[:1])[0])
    assert SOURCE not in faded["answered_by"]
    assert error(serve(method.export(condition=faded["condition"]), FADED), LABELS) < 15
    with pytest.raises(UserError, match="no condition 99"):
        method.export(condition=99)


@pytest.mark.parametrize("odd", [0 * CLEAN[5], CLEAN[5]], ids=["black", "unfaded"])
def test_one_odd_frame_changes_little(model, odd):
    stream = FADED[:384].clone()
    stream[5] = odd
    with_it, without = (error(serve(adapt(model), each), LABELS[:384]) for each in (stream, FADED[:384]))
    assert with_it < without + 2 < 15


@pytest.mark.parametrize("name", ["clesp_plus", "t3a", "adacontrast"])
def test_a_default_state_holds_nothing_of_a_single_image(name):
    """Two streams that differ in one odd image leave the same state, but for what is a mean of many."""
    states = []
    for seed in (1, 2):
        torch.manual_seed(0)
        method = adapt(members(1)[0], name, **({} if name == "t3a" else {"lr": 0})).method
        method(noise(64))
        method(0.02 * noise(2, seed)[..., :11, :13])
        kept = {key: value for key, value in method.state_dict().items() if "network" not in key and "optim" not in key}
        states.append((tree_leaves(kept), tree_leaves(method.state_dict(images=True))))
    (first, first_whole), (second, second_whole) = states
    torch.testing.assert_close(*([x for x in each if not isinstance(x, str)] for each in (first, second)))
    assert str(first_whole) != str(second_whole)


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
    assert old.record.pop("revision") == new.record["revision"] == 5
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


def test_where_adapting_would_hurt_the_unadapted_model_answers_and_it_comes_back(model):
    skewed, method = shuffled(CLEAN[(LABELS < 2) | (torch.arange(800) % 40 == 0)]).repeat(2, 1, 1, 1), adapt(model)
    assert serve(method, skewed).argmax(1).eq(serve(model, skewed).argmax(1)).float().mean() > 0.98
    assert method.health()["verdict"] == "unsure"
    assert error(serve(method, FADED), LABELS) < 20 and method.health()["verdict"] == "helps"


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


def test_saved_members_keep_their_view(demo, finish):
    words = ("CORRUPTION.TYPE", "gaussian_noise", "CORRUPTION.NUM_EX", 800, "MODEL.SAVE_ADAPTED", True)
    live = finish(*demo("clesp_plus", *words))
    folder = live.folder / "members/gaussian_noise5"
    assert filters.VIEW in torch.load(folder / "member0.pt")
    saved = finish("--cfg", folder / "members.yaml", "MODEL.ADAPTATION", "source")
    assert saved.record["mean_error"] < live.record["mean_error"] + 3
