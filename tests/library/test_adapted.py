import io
import json
import re
import warnings
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import (
    NEEDS_TEXT,
    QUICK,
    ROOT,
    error_of,
    images,
    members,
    network,
    python,
    tiny_vit,
    unchanged,
    weights,
)
from torch import nn

from tta_plugins import UserError, adapt
from tta_plugins.catalogue import BUILT_IN
from tta_plugins.config import registry
from tta_plugins.data.digits import as_images, digits
from tta_plugins.models.demo import LAYERS, demo_member
from tta_plugins.run.device import seed_all

pytestmark = pytest.mark.filterwarnings("ignore:The predictions have collapsed")


def test_the_readmes_library_lines_run_without_robustbench():
    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    before = """
import sys, helpers, transformers
sizes = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], num_labels=5)
transformers.AutoModelForImageClassification.from_config(sizes).save_pretrained("microsoft/resnet-50")
loader = [helpers.images(64) * 4 - 2]
"""
    after = "assert predictions.shape == (64,) and plain(loader[0][:1]).logits.shape == (1, 5)\n"
    after += "assert not {'robustbench', 'yacs'} & set(sys.modules)"
    outcome = python("-c", before + snippet + after)
    assert outcome.returncode == 0, outcome.stderr


MEAN, STD = torch.tensor([0.5, 0.4, 0.3]).view(3, 1, 1), torch.tensor([0.2, 0.25, 0.3]).view(3, 1, 1)
NORMALISED = ((0.5, 0.4, 0.3), (0.2, 0.25, 0.3))


class Named(nn.Sequential):
    def forward(self, batch):
        return SimpleNamespace(logits=super().forward(batch))


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name not in NEEDS_TEXT])
def test_every_method_leaves_the_models_alone_and_exports_their_keys(name):
    kind = registry.method_class(name)
    models = [
        model.train() for model in ([tiny_vit()] if name == "foa" else members(getattr(kind, "least_members", 1)))
    ]
    before = weights(models[0])
    source = {"source": [(images(), torch.arange(32) % 10)]} if kind.needs_source({"fisher_alpha": 1}) else {}
    method = adapt(models if len(models) > 1 else models[0], name, **QUICK.get(name, {}), **source)
    with torch.inference_mode():
        assert method(images(2 if name == "memo" else 64).clone()).shape[1] == 10
    plain = method.export(view=False)
    assert unchanged(models[0], before) and models[0].training
    assert not any("forward" in vars(layer) for layer in models[0].modules())
    assert (plain.get_submodule("members.0") if len(models) > 1 else plain).state_dict().keys() == before.keys()
    assert b"tta_plugins" not in saved(plain).getvalue()


def saved(content):
    torch.save(content, buffer := io.BytesIO())
    buffer.seek(0)
    return buffer


def test_normalised_batches_and_named_outputs_give_what_the_plain_loop_does():
    model, batches = members(1)[0], [(images(seed=seed) - MEAN) / STD for seed in range(3)]
    method, plain = adapt(Named(model), "tent", normalised=NORMALISED, lr=0.1), deepcopy(model).train()
    optimizer = torch.optim.Adam(plain[1].parameters(), 0.1)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The images")
        for batch in batches:
            torch.testing.assert_close(method(batch), logits := plain(batch), atol=1e-3, rtol=0)
            optimizer.zero_grad()
            torch.distributions.Categorical(logits=logits).entropy().mean().backward()
            optimizer.step()


@pytest.mark.parametrize(
    ("normalised", "batch", "message"),
    [
        (None, (images() - MEAN) / STD, "out of range"),
        (None, images() * 255, "out of range"),
        (NORMALISED, images() * 255, "out of range"),
        (NORMALISED, images(), "though `normalised` says"),
    ],
)
def test_images_outside_the_stated_range_are_refused(normalised, batch, message):
    with pytest.raises(UserError, match=message):
        adapt(members(1)[0], normalised=normalised)(batch)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: adapt(model, "tnet"), "Did you mean 'tent'"),
        (lambda model: adapt(model, "roid", temprature=1), "Did you mean 'temperature'"),
        (lambda model: adapt(model, "eata"), "source=batches"),
        (lambda model: adapt(model, normalised=(0.5, 0)), "std above 0"),
        (lambda model: adapt(model, normalised=True), r"must be \(mean, std\)"),
        (lambda model: adapt(model.state_dict()), "torch.nn.Module"),
        (lambda model: adapt([]), "at least one"),
        (lambda model: adapt(model).export(), "nothing to export"),
        (lambda model: adapt(model)(images()[0]), "A batch is"),
        (lambda model: adapt(model)([images(), None]), "Leave out the labels"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(UserError, match=message):
        call(members(1)[0])


@pytest.fixture(scope="module")
def faded(demo_cache):
    """Trained models, and images on which they lose much."""
    shifted = as_images("contrast", 5, held_out=True)
    models = [demo_member(name, demo_cache / "demo", None).network for name in ("deep", "narrow")]
    return models, torch.tensor(shifted.pixels).permute(0, 3, 1, 2) / 255, torch.tensor(shifted.labels)


@pytest.mark.parametrize(
    ("name", "options"), [("tent", {}), ("norm_alpha", {"batch_share": 0.9}), ("clesp_plus", {"filtered_views": False})]
)
def test_the_export_keeps_the_gain_in_a_fresh_model_one_image_at_a_time(faded, name, options):
    (model, _), batch, labels = faded
    method = adapt(model, name, **options)
    error_of(method, batch[:400], labels[:400])
    fresh = deepcopy(model)
    fresh.load_state_dict(method.export().state_dict())
    live, unadapted = (error_of(module, batch[400:], labels[400:]) for module in (method.predict, model))
    assert error_of(fresh, batch[400:], labels[400:], size=1) < live + 2 < unadapted - 20


def test_the_exported_statistics_are_those_of_the_stream():
    method, batch = adapt(nn.Sequential(nn.BatchNorm2d(3), *network()), "norm"), images(100)
    for part in batch.split(50):
        method(part)
    layer = method.export()[0]
    torch.testing.assert_close(layer.running_mean, batch.mean((0, 2, 3)), atol=1e-4, rtol=0)
    torch.testing.assert_close(layer.running_var, batch.var((0, 2, 3)), atol=2e-4, rtol=0)


@pytest.mark.parametrize("combine", ["mean_logit", "mean_prob", "vote"])
def test_an_exported_ensemble_combines_as_the_method_does(combine):
    first, *others = members()
    method = adapt([Named(first), *others], "source", combine=combine)
    expected, plain = method(images()), method.export()
    torch.testing.assert_close(torch.load(saved(plain), weights_only=False)(images()), expected)


def test_an_export_runs_under_torch_export_and_in_a_process_without_the_package(faded):
    models, batch, _ = faded
    method = adapt(models)
    method(batch[:64])
    plain = method.export()
    torch.testing.assert_close(torch.export.export(plain, (batch[:1],)).module()(batch[1:2]), plain(batch[:2])[1:])
    torch.save((plain, batch[:1], plain(batch[:1])), "plain.pt")
    script = "import sys; sys.modules['tta_plugins'] = None; import torch\n"
    script += "plain, x, y = torch.load('plain.pt', weights_only=False); torch.testing.assert_close(plain(x), y)"
    outcome = python("-c", script)
    assert outcome.returncode == 0, outcome.stderr


def test_health_by_hand():
    # Two members that answer with their input, and with three times it: their mean logits are (2, 0) or (0, 2).
    first, second = nn.Sequential(nn.Flatten()), nn.Sequential(nn.Flatten(), nn.Linear(2, 2, bias=False))
    second[1].weight.data = torch.eye(2) * 3
    method = adapt([first, second], "source")
    assert method.health()["samples"] == 0
    method(torch.eye(2)[[0, 0, 0, 1] * 6].view(24, 1, 1, 2))
    expected = {"samples": 24, "changed": 0, "source_samples": 24, "kappa": 1, "collapsed": False}
    same_class = (18 * 17 + 6 * 5) / (24 * 23)
    expected |= {"confidence": 100 * torch.tensor(2.0).sigmoid().item(), "spread": 100 / same_class / 2}
    expected |= {"source_confidence": expected["confidence"], "verdict": "unsure"}
    assert method.health() == pytest.approx(expected)


def test_health_counts_the_changed_predictions_with_under_a_tenth_of_the_passes(faded):
    (model, _), batch, _ = faded
    method, asked = adapt(model, "norm"), []
    method.unadapted.members[0].register_forward_pre_hook(lambda _, given: asked.append(len(given[0])))
    changed = torch.cat([method(part).argmax(1) for part in batch.split(100)]) != model(batch).argmax(1)
    assert sum(asked) < len(batch) / 10 and changed.float().mean() > 0.3
    assert method.health()["changed"] == pytest.approx(100 * changed.float().mean().item(), abs=8)  # 2 standard errors
    assert method.health()["source_samples"] == 128 == sum(asked)


def test_collapse_gets_a_warning_and_a_window_mends_single_images(faded):
    (model, _), batch, labels = faded
    collapsed = adapt(model, "source")
    with pytest.warns(UserWarning, match="collapsed"):
        collapsed(batch[:1].repeat(40, 1, 1, 1))
    assert collapsed.health()["collapsed"]
    with warnings.catch_warnings(action="error"):
        assert error_of(adapt(model, "tent", window=32), batch[:100], labels[:100], size=1) < 20


def test_the_state_dict_and_reset_cover_everything():
    def go_on(method):
        torch.manual_seed(0)
        return method(images(64, seed=1)), list(json.dumps(method.health()).encode()), method.export().state_dict()

    method, resumed, new = (adapt(members(2), sharpness=0, watch_skew=False, passes=3) for _ in range(3))
    method(images(70))
    resumed.load_state_dict(torch.load(saved(method.state_dict(images=True))))
    torch.testing.assert_close(go_on(resumed), go_on(method), atol=0, rtol=0)
    method.reset()
    torch.testing.assert_close(go_on(method), go_on(new), atol=0, rtol=0)


@pytest.mark.parametrize(
    "name", ["eta", "rdumb", "clesp_bn", "neo_cont", "memo", "clesp_plus", "roid", "cfgs/demo/tent.yaml"]
)
def test_adapt_answers_as_the_config_of_that_name(demo, demo_cache, finish, name):
    keys = {"OPTIM.STEPS": 2, "MODEL.ADD_VIEWS": True} if "/" in name else {}
    keys |= {"TEST.N_AUGMENTATIONS": 2} if name == "memo" else {}
    keys |= {"CLESP_PLUS.FLIP": False} if name == "clesp_plus" else {}  # the demo asks for it, and the library does not
    count = 6 if name == "memo" else 200
    words = ("CORRUPTION.TYPE", "pixelate", "CORRUPTION.NUM_EX", count, "SPEED.CHANNELS_LAST", "never")
    run = finish(*demo(Path(name).stem, *words, *(f"{key}={value}" for key, value in keys.items())))
    method = adapt([demo_member(each, demo_cache / "demo", None).network for each in list(LAYERS)[:3]], name, **keys)
    seed_all(1, 0)
    for batch in (torch.tensor(as_images("pixelate", 5, True).pixels[:count]).permute(0, 3, 1, 2) / 255).split(100):
        method(batch)
    assert method.health()["confidence"] == pytest.approx(run.record["domains"][0]["health"]["confidence"], abs=1e-4)


def test_a_state_dict_of_the_second_release_keeps_its_signs_and_its_export():
    stored = torch.load(ROOT / "tests/stored/format2/adapted_state.pt")
    method = adapt(members(2), "tent")
    method.load_state_dict(stored["state"])
    assert method.health() == pytest.approx(stored["health"] | {"source_confidence": None, "verdict": "unsure"})
    torch.testing.assert_close(
        method.export()(images()), stored["exported"], atol=0.03, rtol=0
    )  # outliers are now left out


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["clesp_plus", "norm"])
def test_blank_frames_at_the_end_spoil_neither_the_export_nor_compare(model, name):
    clean, labels = digits(held_out=True)
    faded, errors = 0.4 + 0.15 * clean, []
    for tail in ([], [torch.zeros(32, 3, 16, 16)]):
        method = adapt(model, name)
        for batch in (*faded[:512].split(32), *tail):
            method(batch)
        compared = method.compare(faded[512:640], labels[512:640])["error"]
        errors.append([error_of(method.export(), faded[512:], labels[512:]), compared])
    assert errors[1] == pytest.approx(errors[0], abs=4) and max(errors[1]) < error_of(model, faded, labels) / 2


@pytest.mark.filterwarnings("ignore")
def test_an_export_that_is_seen_to_be_worse_is_refused(model):
    clean, labels = digits(held_out=True)
    method = adapt(model, "norm")
    for batch in clean[labels < 2].repeat(3, 1, 1, 1).split(64):
        method(batch)
    with pytest.raises(UserError, match="worse than the unadapted"):
        method.export()


@pytest.mark.parametrize(("name", "exported_as"), [("lame", "source"), ("source", "source"), ("tent", "adapted")])
def test_an_export_says_what_it_is(model, name, exported_as):
    method = adapt(model, name)
    method(0.4 + 0.15 * digits(held_out=True)[0][:200])
    plain = method.export()
    assert (plain.exported_as, unchanged(plain, weights(model))) == (exported_as, exported_as == "source")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_interrupt_in_the_unadapted_pass_keeps_the_batchs_answers(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    batch = images(400)
    whole, interrupted = (adapt(members(1)[0], "norm") for _ in range(2))
    whole(batch)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(interrupted.unadapted), "__call__", interrupt)
        interrupted(batch)
    assert interrupted.health()["samples"] == 400
    assert interrupted.health()["confidence"] == whole.health()["confidence"]
