"""The library, given what it cannot take."""

from copy import deepcopy

import pytest
import torch
from helpers import NEEDS_TEXT, any_method, images, members, network
from torch import nn

from tta_plugins import CLESP, CLESPPlus, UserError
from tta_plugins.catalogue import BUILT_IN
from tta_plugins.methods.norm import Source
from tta_plugins.methods.tent import Tent

BAD_BATCHES = [
    (images(0), "empty"),
    (images(64).index_fill(0, torch.tensor(3), torch.nan), "NaN"),
    (images(64).index_fill(0, torch.tensor(3), torch.inf), "infinite"),
    ((images(64) * 255).byte(), "/ 255"),
    (images(64).double(), "float64"),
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
@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda: network(1), "torch.cat"),
        (lambda: network(1).append(nn.Flatten(0)), "torch.cat"),
        (lambda: WithFeatures(network()), "returns a tuple"),
    ],
)
def test_members_that_give_no_logits_per_class_are_told_what_to_do(wrap, build, advice):
    with pytest.raises(UserError, match=advice):
        wrap([build(), build()])(images(64))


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
