"""The library, given what it cannot take."""

from copy import deepcopy

import pytest
import torch
from helpers import NEEDS_TEXT, any_method, corrupted_digits, images, members, network
from torch import nn

from tta_plugins import CLESP, CLESPPlus, Tent, UserError, adapt
from tta_plugins.catalogue import BUILT_IN
from tta_plugins.core import checks
from tta_plugins.methods.norm import Source

pytestmark = pytest.mark.filterwarnings("ignore:The predictions have|Adapting probably|The export is")
BAD_BATCHES = [
    (images(0), "empty"),
    (images(64).index_fill(0, torch.tensor(3), torch.nan), "NaN"),
    (images(64).index_fill(0, torch.tensor(3), torch.inf), "infinite"),
    ((images(64) * 255).byte(), "/ 255"),
    (images(64)[:, :2], "fails on images of shape"),
    ((images(64), torch.zeros(64)), "Leave out the labels"),
]


@pytest.mark.filterwarnings("ignore:The images are uint8")
@pytest.mark.parametrize("name", [name for name in BUILT_IN if name not in NEEDS_TEXT])
def test_a_refused_batch_leaves_no_trace(name):
    def history(bad_batches):
        method = any_method(name, **({"guard": 0.5, "loss_scale": 1e-8} if name == "clesp" else {}))
        size, answers = 2 if name == "memo" else 64, []
        for seed in range(3):
            for batch, message in bad_batches if seed < 2 else ():
                with pytest.raises(UserError, match=message):
                    method(batch)
            answers.append(method(images(size, seed)))
        return torch.cat(answers)

    assert torch.equal(history(BAD_BATCHES), history([]))


@pytest.mark.parametrize(("first", "second"), [(CLESPPlus, CLESP), (CLESP, CLESPPlus), (CLESPPlus, CLESPPlus)])
def test_a_method_whose_modules_were_taken_over_says_so(first, second):
    shared = members()
    earlier = first(shared)
    copied, later = deepcopy(earlier), second(shared)
    with pytest.raises(UserError, match=f"taken over by a {second.__name__}"):
        earlier(images())
    assert later(images()).shape == copied(images()).shape == (32, 10)


def test_two_methods_set_up_alike_are_refused_and_source_takes_back_the_stored_statistics():
    model = members(1)[0]
    expected, earlier, _ = model(images()), Tent(model), Tent(model)
    with pytest.raises(UserError, match="taken over"):
        earlier(images())
    assert not torch.allclose(model(images()), expected, atol=0.1)
    torch.testing.assert_close(Source(model)(images()), expected, atol=0.1, rtol=0)


class WithFeatures(nn.Sequential):
    def forward(self, batch):
        return super().forward(batch), batch


@pytest.mark.parametrize("wrap", [CLESP, CLESPPlus, lambda nets: Tent(nets[0]), lambda nets: Source(nets[0])])
def test_members_that_give_no_logits_are_told_what_to_do(wrap):
    with pytest.raises(UserError, match="returns a tuple"):
        wrap([WithFeatures(network()) for _ in range(2)])(images(64))


@pytest.mark.filterwarnings("ignore:Adam's state")
def test_clesp_plus_works_in_float64_and_explains_half():
    def answers(method, dtype):
        torch.manual_seed(0)
        return torch.cat([method(images(64, seed).to(dtype)) for seed in range(2)])

    expected = answers(CLESPPlus(members()), torch.float32)
    for method in (CLESPPlus([member.double() for member in members()]), CLESPPlus(members()).double()):
        torch.testing.assert_close(answers(method, torch.float64), expected, atol=1e-2, rtol=0)
    with pytest.raises(UserError, match="in float32"):
        answers(CLESPPlus([member.half() for member in members()]), torch.float16)


@pytest.mark.parametrize("window", [1, 4])
def test_wrong_channels_are_refused_and_leave_no_trace(window):
    method, untouched = (adapt(members(1)[0], "tent", window=window) for _ in range(2))
    for each in (method, untouched):
        each(images(10))
    for call in (method, method.predict):
        with pytest.raises(UserError, match="fails on images of shape"):
            call(images(1)[:, :2])
    assert method(images(10, seed=1)).equal(untouched(images(10, seed=1)))


def test_sixteen_bit_weights_learn_in_the_library_and_are_named_outside_it():
    model = members(1)[0].bfloat16()
    method = adapt(model, "tent")
    method(images().bfloat16())
    scales = method.method.networks()[0].network[1].weight
    torch.testing.assert_close((scales - 1).abs(), torch.full((4,), 1e-3), atol=1e-5, rtol=0)  # Adam's first step
    with pytest.raises(UserError, match="too small to move.*float32"):
        Tent(model)(images().bfloat16())


class Detach(nn.Module):
    def forward(self, features):
        return features.detach()


def test_weights_that_no_gradient_reaches_are_named():
    with pytest.raises(UserError, match="No gradient reaches"):
        adapt(nn.Sequential(network(), Detach()), "tent")(images())
    with pytest.raises(UserError, match="2 of the 4 trained tensors"):
        adapt(nn.Sequential(network(), Detach(), nn.LayerNorm(10)), "tent")(images())


def with_softmax():
    return nn.Sequential(*members(1), nn.Softmax(1))


def test_a_bare_class_adapt_and_a_run_take_the_same_models_and_check_a_batch_once(demo, finish, monkeypatch):
    checked, check = [], checks.require_images
    monkeypatch.setattr(checks, "require_images", lambda batch: checked.append(len(batch)) or check(batch))
    batch = corrupted_digits("contrast")[0][:100]
    bare, adapted = Tent(with_softmax())(batch), adapt(with_softmax(), "tent")(batch)
    keys = ("MODEL.MEMBERS", f"python:{__name__}:with_softmax", "CORRUPTION.TYPE", "contrast", "CORRUPTION.NUM_EX", 100)
    run = finish(*demo("tent", *keys))
    assert checked == [100] * 3 and torch.equal(bare, adapted)
    assert run.predictions["confidence"] / 65535 == pytest.approx(bare.amax(1).numpy(), abs=1e-3)
