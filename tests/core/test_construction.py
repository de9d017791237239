"""The idioms of papers' code, ported as they stand."""

import pytest
import torch
from helpers import adapter, images, members
from torch import nn

from tta_plugins import (
    Member,
    ModelMethod,
    Option,
    UserError,
    adapt,
    check_method,
    entropy,
    norm_parameters,
    use_batch_statistics,
)
from tta_plugins.methods.tent import Tent


class Ported(ModelMethod):
    options = {"repeats": Option("PORTED.REPEATS")}

    def __init__(self, model, repeats=1):
        super().__init__(model)
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.track_running_stats, layer.running_mean, layer.running_var = False, None, None
        scale, *others = (parameter.requires_grad_(True) for parameter in norm_parameters(model))
        self.optimizer = torch.optim.SGD([{"params": [scale], "lr": 0.3}, {"params": others}], 0.1, momentum=0.9)
        self.schedulers = [torch.optim.lr_scheduler.StepLR(self.optimizer, 3)]
        self.repeats = repeats

    def adapt(self, images):
        logits = [self.model(images) for _ in range(self.repeats)][0]
        entropy(logits).mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.schedulers[0].step()
        return logits


class Wrapping(torch.optim.Optimizer):
    def __init__(self, inner):
        super().__init__(inner.param_groups, {})
        self.inner = inner

    def step(self):
        self.inner.step()


class PortedWithWrapper(Ported):
    def __init__(self, model, repeats=1):
        super().__init__(model)
        self.optimizer = Wrapping(self.optimizer)


@pytest.mark.parametrize("kind", [Ported, PortedWithWrapper])
def test_a_torch_optimizer_is_saved_and_reset_with_its_method(kind):
    check_method(kind)


def test_a_state_dict_without_the_optimizer_still_loads_and_to_moves_the_optimizer():
    method = Ported(members(1)[0])
    method(images())
    assert method.double()(images().double()).dtype == torch.float64
    assert {state["momentum_buffer"].dtype for state in method.optimizer.state.values()} == {torch.float64}
    method.load_state_dict({name: value for name, value in method.state_dict().items() if name.startswith("model.")})
    assert not method.optimizer.state


def test_a_layer_without_stored_statistics_still_gets_the_whole_window():
    windowed = adapter(Ported(members(1)[0]), window=8)
    answers = [windowed(image[None]) for image in images(4)]
    torch.testing.assert_close(answers[-1][0], members(1)[0].train()(images(4))[-1:])


class Probabilities(Tent):
    def adapt(self, images):
        return super().adapt(images).softmax(1)


class InDenial(Tent):
    depends_on_batch = False


@pytest.mark.parametrize(("kind", "promise"), [(Probabilities, "not probabilities"), (InDenial, "depends_on_batch")])
def test_the_contract_catches(kind, promise):
    with pytest.raises(AssertionError, match=promise):
        check_method(kind, predicts_first=False)


def test_train_mode_is_not_undone_in_silence():
    class Training(Ported):
        def __init__(self, model):
            ModelMethod.__init__(self, model)
            model.train()

    with pytest.raises(UserError, match="use_batch_statistics"):
        Training(members(1)[0])


@pytest.mark.parametrize(
    ("name", "words", "forward", "backward"),
    [
        ("tent", ("MODEL.ADAPTATION", "python:test_construction:Ported", "PORTED.REPEATS", 3), 3, 3),
        ("tent", ("OPTIM.STEPS", 2), 2, 2),
        ("tent", ("MODEL.EPISODIC", True), 2, 1),
        ("tent", ("TEST.BATCH_SIZE", 1, "TEST.WINDOW_LENGTH", 4), (1 + 2 + 3 + 4 * 5) / 8, 1),
        ("memo", ("TEST.N_AUGMENTATIONS", 2), 3, 2),  # it answers from its own step
        ("cotta", ("TEST.N_AUGMENTATIONS", 2, "COTTA.AP", 1), 4, 1),  # the copies count too
    ],
)
def test_passes_are_counted(demo, finish, name, words, forward, backward):
    run = finish(*demo(name, "CORRUPTION.TYPE", "pixelate", "CORRUPTION.NUM_EX", 8, *words))
    assert run.record["passes"] == {"forward": forward, "backward": backward}


class Drifting(Tent):
    def adapt(self, images):
        self.model.network[-1].bias.data += 1
        return super().adapt(images)


def test_an_episodic_reset_undoes_writes_to_frozen_weights_too():
    step = adapter(Drifting(members(1)[0]), reset_each_batch=True)
    assert torch.equal(step(images()), step(images()))


class Prototypes(ModelMethod):
    needs_source_labels = True

    def __init__(self, model, source=(), num_classes=0):
        super().__init__(model)
        use_batch_statistics(model)
        totals = sum(torch.eye(num_classes)[y].T @ Member.of(model).features(x) for x, y in source)
        self.register_buffer("prototypes", nn.functional.normalize(totals))

    @classmethod
    def needs_source(cls, arguments):
        return True

    def predict(self, images):
        return Member.of(self.model).features(images) @ self.prototypes.T

    adapt = predict


def test_a_method_that_asks_for_labelled_source_images_gets_them_and_is_marked(demo, finish, command):
    check_method(Prototypes)
    words = ("MODEL.ADAPTATION", "python:test_construction:Prototypes", "SOURCE.NUM_SAMPLES", 300)
    assert finish(*demo("source", *words)).record["mean_error"] < 50
    assert "source data, source labels" in command("report", "logs").out


def test_a_port_that_removed_the_stored_statistics_exports_with_the_streams():
    model = members(1)[0]
    method = adapt(model, "python:test_construction:Ported")
    method(images())
    model.load_state_dict(method.export().state_dict())
    torch.testing.assert_close(model(images()), method.predict(images()), atol=0.02, rtol=0)
