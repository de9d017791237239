"""The library in a server: threads, saved state, odd images and odd models."""

import io
import warnings
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial

import pytest
import torch
from helpers import QUICK, images, members, network, unchanged, weights
from torch import nn
from torch.nn.utils import prune

from tta_plugins import CLESPPlus, Tent, UserError, adapt
from tta_plugins.library.adapted import Adapted

pytestmark = pytest.mark.filterwarnings("ignore:The predictions have|Adapting probably|The export is")
LEARNING = dict(sharpness=0, watch_skew=False, lr=0.1)


def reloaded(content, **options):
    torch.save(content, buffer := io.BytesIO())
    buffer.seek(0)
    return torch.load(buffer, **options)


def tensors_in(state):
    return [leaf for leaf in torch.utils._pytree.tree_leaves(dict(state)) if isinstance(leaf, torch.Tensor)]


@pytest.mark.parametrize("bare", [False, True])
def test_threads_that_predict_leave_the_learned_weights_alone(bare):
    method = CLESPPlus(members(1), sharpness=0, watch_skew=False) if bare else adapt(members(1), **LEARNING)
    method(images(64))
    learned, expected = [weight.clone() for weight in method.parameters()], method.predict(images(seed=1))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(method.predict, [images(seed=1)] * 60))
    assert all(map(torch.equal, learned, method.parameters())) and all(map(expected.equal, answers))


def test_concurrent_calls_give_what_calls_in_turn_do():
    together, in_turn = (adapt(members(1)[0], "tent", lr=0.1) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(together, [images()] * 20))
    for _ in range(20):
        in_turn(images())
    assert together.health() == in_turn.health() and together.predict(images()).equal(in_turn.predict(images()))


@pytest.mark.parametrize("name", ["clesp_plus", "tent", "rotta", "lame"])
def test_a_method_survives_pickling_and_loading_under_inference_mode(name):
    method, loaded = (adapt(members(1), name) for _ in range(2))
    method(images(70))
    with torch.inference_mode():
        loaded.reset()
        loaded.load_state_dict(reloaded(method.state_dict()))
    answers = []
    for each in (reloaded(method, weights_only=False), loaded, method):
        torch.manual_seed(0)
        answers.append([each(images(70, seed)) for seed in (1, 2)][-1])
    assert answers[0].equal(answers[2]) and answers[1].equal(answers[2])


def test_the_state_of_another_model_is_refused():
    model = network()
    method, same, other = adapt(model, "source"), adapt(model, "source"), adapt(network(), "source")
    with warnings.catch_warnings(action="error"):
        method.load_state_dict(same.state_dict())
    with pytest.raises(UserError, match="saved from other models"):
        method.load_state_dict(other.state_dict())
    method.reset()
    assert method(images()).equal(model.eval()(images()))


@pytest.mark.parametrize(("name", "options"), [("clesp_plus", LEARNING), ("rotta", {}), ("tent", {"window": 16})])
def test_a_state_holds_no_images_unless_asked(name, options):
    def holds_images(state):
        return any(tensor.shape[-3:] == (3, 11, 11) and tensor.dim() for tensor in tensors_in(state))

    method, resumed = (adapt(members(1), name, **options) for _ in range(2))
    for count in (64, 20):
        method(images(count, side=11))
    state = method.state_dict()
    state_of_pixels = {key: value for key, value in state.items() if ".memory." not in key or name == "rotta"}
    assert holds_images(method.state_dict(images=True)) and not holds_images(
        state_of_pixels
    )  # that memory has a mean spectrum
    resumed.load_state_dict(reloaded(state))
    assert all(map(torch.equal, resumed.parameters(), method.parameters()))
    with pytest.raises(UserError, match="nothing to export"):
        resumed.export()
    assert resumed(images(64, side=11)).isfinite().all()


@pytest.mark.parametrize(("name", "options"), [("clesp_plus", LEARNING), ("rotta", {}), ("tent", {"window": 16})])
def test_sizes_that_alternate_are_learned_from(name, options):
    model = members(1)[0]
    method = adapt(model, name, **options)
    for seed in range(70):
        method(images(1, seed, side=8 + 4 * (seed % 2)))
    assert not method.method.networks()[0].network[1].bias.equal(model[1].bias)


@pytest.mark.parametrize("window", [1, 4])
def test_wrong_channels_are_refused_and_leave_no_trace(window):
    method, untouched = (adapt(members(1)[0], "tent", window=window) for _ in range(2))
    for each in (method, untouched):
        each(images(10))
    for call in (method, method.predict):
        with pytest.raises(UserError, match="fails on images of shape"):
            call(images(1)[:, :2])
    assert method(images(10, seed=1)).equal(untouched(images(10, seed=1)))


@pytest.mark.parametrize("name", ["cotta", "roid", "memo", "adacontrast", "clesp_plus"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_five_channels_and_other_types(name, dtype):
    model, batch = network(), torch.rand(3 if name == "memo" else 64, 5, 8, 8).to(dtype)
    model[0] = nn.Conv2d(5, 4, 3, 2, 1)
    method = adapt(model.to(dtype), name, **QUICK.get(name, {}))
    assert method(batch).isfinite().all() and method.export()(batch).dtype == dtype


def test_sixteen_bit_weights_learn_in_the_library_and_are_named_outside_it():
    model = members(1)[0].bfloat16()
    method = adapt(model, "tent")
    method(images().bfloat16())
    scales = method.method.networks()[0].network[1].weight
    torch.testing.assert_close((scales - 1).abs(), torch.full((4,), 1e-3), atol=1e-5, rtol=0)  # Adam's first step
    with pytest.raises(UserError, match="too small to move.*float32"):
        Tent(model)(images().bfloat16())


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("compiled", [torch.jit.script, lambda model: torch.jit.trace(model, images())])
def test_scripted_models_get_a_reason(compiled):
    model = compiled(members(1)[0])
    for name in ("tent", "clesp_plus", "lame"):
        with pytest.raises(UserError, match="scripted or traced"):
            adapt(model, name)
    torch.testing.assert_close(adapt(model, "source")(images()), model(images()))


def with_partial(model):
    model.old_forward = model.forward
    model.forward = partial(lambda module, batch: module.old_forward(batch), model)


def with_cache(model):
    model.cache = {"cpu": model[0].bias * 2}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "change",
    [with_partial, with_cache, lambda m: prune.identity(m[0], "weight"), lambda m: nn.utils.weight_norm(m[0])],
)
def test_the_copy_of_an_unusual_model_adapts_alone(change):
    plain = members(1)[0]
    change(unusual := deepcopy(plain))
    before, (expected, method) = weights(unusual), (adapt(model, "tent", lr=0.1) for model in (plain, unusual))
    for seed in range(3):
        torch.testing.assert_close(method(images(seed=seed)), expected(images(seed=seed)), atol=1e-4, rtol=0)
    torch.testing.assert_close(method.export()(images()), expected.export()(images()), atol=1e-4, rtol=0)
    assert unchanged(unusual, before) and all(weight.grad is None for weight in unusual.parameters())


def test_a_forward_that_cannot_be_copied_is_refused():
    model = members(1)[0]
    model.forward = lambda batch, original=model.forward: original(batch)
    with pytest.raises(UserError, match="runs the layers of the original"):
        adapt(model, "norm")(images())


class Detach(nn.Module):
    def forward(self, features):
        return features.detach()


def test_weights_that_no_gradient_reaches_are_named():
    with pytest.raises(UserError, match="No gradient reaches"):
        adapt(nn.Sequential(network(), Detach()), "tent")(images())
    with pytest.raises(UserError, match="2 of the 4 trained tensors"):
        adapt(nn.Sequential(network(), Detach(), nn.LayerNorm(10)), "tent")(images())


@pytest.mark.parametrize(
    ("name", "options"), [("clesp_plus", LEARNING), ("eta", {}), ("cotta", {"views": 2}), ("neo", {})]
)
def test_a_model_that_ends_in_a_softmax_adapts_as_it_does_without(name, options, monkeypatch):
    monkeypatch.setattr(Adapted, "_require_no_worse", lambda *_: None)  # untrained models may well get worse
    models = members(2)
    for model in models:
        model[5].weight.data *= 0.3
    answers = []
    for given in (models, [nn.Sequential(model, nn.Softmax(1)) for model in models]):
        torch.manual_seed(0)
        method = adapt(given, name, **options)
        answers.append([*(method(images(64, seed)) for seed in range(2)), method.export()(images())])
    torch.testing.assert_close(answers[1], [logits.softmax(1) for logits in answers[0]], atol=2e-3, rtol=0)


def test_other_endings_are_named():
    with pytest.raises(UserError, match="Remove its softmax"):
        Tent(nn.Sequential(network(), nn.Softmax(1)))(images())
    with pytest.raises(UserError, match="in a sigmoid"):
        adapt(nn.Sequential(network(), nn.Sigmoid()), "tent")(images())


def test_a_normalisation_for_bytes_means_the_same():
    model, batch = members(1)[0], (images(64) - 0.4) / 0.2
    for_bytes = adapt(model, normalised=(102, 51))
    torch.testing.assert_close(for_bytes(batch), adapt(model, normalised=(0.4, 0.2))(batch))
    with pytest.raises(UserError, match="from 0 to 255, and the std"):
        adapt(model, normalised=(102, 0.2))
