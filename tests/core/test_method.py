"""What must hold for every registered method."""

import pytest
import torch
from helpers import (
    NEEDS_TEXT,
    QUICK,
    adapter,
    any_method,
    corrupted_digits,
    images,
    members,
    network,
    unchanged,
    weights,
    without_norm,
)

from tta_plugins import CLESP, CLESPPlus, NormTuning, Optim, UserError, adapt, check_method, register
from tta_plugins.catalogue import BUILT_IN
from tta_plugins.config import registry
from tta_plugins.errors import NonFiniteError
from tta_plugins.methods.tent import Tent
from tta_plugins.models.demo import demo_member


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


LEARNS = {"watch_skew": False, "sharpness": 0, "passes": 3}  # CLESP+ then steps on every 64 images


@pytest.mark.parametrize("kind", [CLESP, CLESPPlus])
def test_a_non_finite_loss_is_an_error_and_spares_the_weights(kind):
    method = kind(members(), **({"guard": 0.0} if kind is CLESP else LEARNS | {"pull": 0}))
    method(images(64))
    before = weights(method.members)
    method.distance = lambda logits, target: logits.sum(-1) * torch.nan
    if kind is CLESPPlus:
        method.learning.recipe = method.learning.recipe._replace(distance=method.distance)
    with pytest.raises(NonFiniteError, match="The loss"):
        method(images(64))
    assert unchanged(method.members, before)


@pytest.mark.parametrize("kind", [CLESP, CLESPPlus])
def test_learns_in_inference_mode_and_after_train_and_to(kind):
    method = kind(members(classes=2), **({"guard": 0.0} if kind is CLESP else LEARNS))
    before = weights(method.members)
    with torch.inference_mode():
        method.train()(images(64))
    assert not unchanged(method.members, before) and not method.members[0].training
    method.to(torch.device("cpu"), memory_format=torch.channels_last).reset()
    assert unchanged(method.members, before) and method(images(64)).isfinite().all()


@pytest.mark.parametrize("name", [name for name in registry.method_names() if name not in NEEDS_TEXT])
def test_every_method_runs_in_mixed_precision(name):
    batch, answers = images(1 if name == "memo" else 64), []
    for mixed_precision in (True, False):
        step = adapter(any_method(name), mixed_precision=mixed_precision)
        torch.manual_seed(0)
        answers.append(step(batch))
    mixed, plain = answers
    assert mixed.dtype == torch.float32 and mixed.shape == (2, len(batch), 10)
    assert name == "zero" or not torch.equal(mixed, plain)  # ZERO counts votes
    assert (mixed.softmax(2) - plain.softmax(2)).abs().amax(2).median() < 0.05


RESETTING = [
    {"MODEL.EPISODIC": True},
    {"MODEL.RESET_AFTER_NUM_UPDATES": 1},
    {"MODEL.RESET_AFTER_NUM_UPDATES": 2},
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in BUILT_IN if name not in ("source", "foa", *NEEDS_TEXT)])
def test_under_resets_no_method_is_source_under_another_name(name, demo_cache):
    models = [demo_member(each, demo_cache / "demo", None).network for each in ("wide", "narrow")]
    blurred, labels = corrupted_digits("gaussian_blur")

    def answers(method):
        size = 2 if name in ("memo", "vte", "zero") else 64
        count = 12 if name == "clesp" else 2  # its unadapted members may well have the evener votes on a batch
        return torch.cat([method(batch) for batch in blurred.split(size)[:count]])

    kind = registry.method_class(name)
    needs_source = kind.needs_source({"fisher_alpha": 1})
    options = QUICK.get(name, {}) | ({"source": [(blurred[:64], labels[:64])]} if needs_source else {})
    unadapted = answers(adapt(models, "source"))
    for keys in RESETTING:
        try:
            found = answers(adapt(models, kind, combine="mean_logit", **options, **keys))
        except UserError as refusal:
            assert (
                "to answer otherwise than `source`" in str(refusal) and keys.get("MODEL.RESET_AFTER_NUM_UPDATES") == 1
            )
        else:
            assert not torch.equal(found, unadapted), keys


def test_the_catalogue_says_what_the_classes_do():
    for name, entry in BUILT_IN.items():
        kind = registry.method_class(name)
        assert (kind.name, kind.title, kind.revision, kind.variants) == (name, *entry[1:4])


def test_registering_keeps_a_classs_own_revision_and_refuses_another():
    class Fifth(Tent):
        revision = 5

    assert register("fifth", "Fifth")(Fifth).revision == 5
    assert register("child", "Child")(type("Child", (Fifth,), {})).revision == 1
    with pytest.raises(UserError, match="has the revision 5"):
        register("fifth", "Fifth", revision=2)(Fifth)


class Scheduled(Tent):
    def __init__(self, model, optim=Optim()):
        super().__init__(model, optim)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.5)

    def adapt(self, images):
        logits = super().adapt(images)
        self.scheduler.step()
        return logits


def test_a_scheduled_rate_is_resumed_and_reset():
    method, resumed = (Scheduled(members(1)[0]) for _ in range(2))
    for _ in range(3):
        method(images())
    resumed.load_state_dict(method.state_dict())
    method.reset()
    assert [each.optimizer.param_groups[0]["lr"] for each in (method, resumed)] == [1e-3, 1e-3 / 8]
