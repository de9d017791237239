"""What must hold for every registered method."""

import pytest
import torch
from helpers import (
    NEEDS_TEXT,
    QUICK,
    adapter,
    any_method,
    images,
    members,
    network,
    unchanged,
    weights,
    without_norm,
)

from tta_plugins import CLESP, CLESPPlus, NormTuning, UserError, check_method
from tta_plugins.config import registry
from tta_plugins.errors import NonFiniteError
from tta_plugins.methods.tent import Tent


@pytest.mark.filterwarnings("ignore:A member has no BatchNorm")
@pytest.mark.parametrize("name", registry.method_names())
def test_contract(name):
    size = (
        2 if name in ("memo", "tpt", "vte", "zero") else 12 if name == "adacontrast" else 40
    )  # these go image by image
    check_method(name, batch_size=size, **(QUICK | {"tpt": {"views": 4}}).get(name, {}))


@pytest.mark.parametrize(("name", "switch"), [("roid", {"prior_correction": False}), ("cotta", {"confidence": 0.0})])
def test_roid_and_cotta_predict_first_too(name, switch):
    check_method(name, predicts_first=True, **switch)


class Forgetful(NormTuning):
    calls = 0

    def loss(self, images, logits):
        self.calls += 1
        return logits[:, self.calls % 3].mean()


class Peeking(Tent):
    def adapt(self, images):
        super().adapt(images)
        return self.model(images)


@pytest.mark.parametrize(("method", "promise"), [(Forgetful, "state_dict"), (Peeking, "predict before")])
def test_the_contract_catches_a_breach(method, promise):
    with pytest.raises(AssertionError, match=promise):
        check_method(method)


@pytest.mark.parametrize("name", ["tent", "eata", "sar", "roid", "deyo", "rotta", "rpl", "pl"])
def test_a_model_without_norm_layers_is_refused(name):
    with pytest.raises(UserError, match="the model has none"):
        registry.method_class(name)(without_norm())


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("eata", {"entropy_margin": 1e-30, "fisher_alpha": 0.0}),
        ("sar", {"entropy_margin": 1e-30}),
        ("deyo", {"entropy_cut": 1e-30}),
        ("deyo", {"least_drop": 1.0}),
        ("pl", {"threshold": 1.0}),
    ],
)
def test_a_filter_that_keeps_nothing_changes_nothing(name, arguments):
    model = members(1)[0]
    before = weights(model)
    registry.method_class(name)(model, **arguments)(images())
    assert unchanged(model, before)


def test_a_single_value_per_channel_falls_back_to_the_stored_statistics():
    model, image = network().eval(), images(1, side=2)
    torch.testing.assert_close(model(image), Tent(model)(image))


@pytest.mark.parametrize("kind", [CLESP, CLESPPlus])
def test_a_non_finite_loss_is_an_error_and_spares_the_weights(kind):
    method = kind(members(), **({"guard": 0.0} if kind is CLESP else {"watch_skew": False, "sharpness": 0, "pull": 0}))
    method(images(64))
    before = weights(method.members)
    method.distance = lambda logits, target: logits.sum(-1) * torch.nan
    with pytest.raises(NonFiniteError, match="The loss"):
        method(images(64))
    assert unchanged(method.members, before)


@pytest.mark.parametrize("kind", [CLESP, CLESPPlus])
def test_learns_in_inference_mode_and_after_train_and_to(kind):
    method = kind(members(classes=2), **({"guard": 0.0} if kind is CLESP else {"watch_skew": False, "sharpness": 0}))
    before = weights(method.members)
    with torch.inference_mode():
        method.train()(images(64))
    assert not unchanged(method.members, before) and not method.members[0].training
    method.to(torch.device("cpu"), memory_format=torch.channels_last).reset()
    assert unchanged(method.members, before) and method(images(64)).isfinite().all()


@pytest.mark.parametrize("name", [name for name in registry.method_names() if name not in NEEDS_TEXT])
def test_every_method_runs_in_mixed_precision(name):
    ensemble = any_method(name)
    batch = images(1 if name == "memo" else 64)
    logits = adapter(ensemble, mixed_precision=True)(batch)
    assert logits.dtype == torch.float32 and logits.shape == (2, len(batch), 10)
