from copy import deepcopy
from functools import partial

import pytest
import torch
from helpers import QUICK, images, members, network, unchanged, weights
from torch import nn
from torch.nn.utils import prune

from tta_plugins import UserError, adapt
from tta_plugins.library.adapted import Adapted

pytestmark = pytest.mark.filterwarnings("ignore:The predictions have|Adapting probably|The export is")
LEARNING = dict(sharpness=0, watch_skew=False, lr=0.1)


@pytest.mark.parametrize("name", ["cotta", "roid", "memo", "adacontrast", "clesp_plus"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_five_channels_and_other_types(name, dtype):
    model, batch = network(), torch.rand(3 if name == "memo" else 64, 5, 8, 8).to(dtype)
    model[0] = nn.Conv2d(5, 4, 3, 2, 1)
    method = adapt(model.to(dtype), name, **QUICK.get(name, {}))
    assert method(batch).isfinite().all() and method.export()(batch).dtype == dtype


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


def test_a_normalisation_for_bytes_means_the_same():
    model, batch = members(1)[0], (images(64) - 0.4) / 0.2
    for_bytes = adapt(model, normalised=(102, 51))
    torch.testing.assert_close(for_bytes(batch), adapt(model, normalised=(0.4, 0.2))(batch))
    with pytest.raises(UserError, match="from 0 to 255, and the std"):
        adapt(model, normalised=(102, 0.2))
