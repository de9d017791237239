"""Graph replay, on a CPU: like a CUDA graph, the stand-in repeats a step's kernels and none of its Python."""

import logging

import pytest
import torch
from helpers import images, members
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tta_plugins import CLESP, Optim
from tta_plugins.methods.eata import EATA
from tta_plugins.methods.tent import Tent
from tta_plugins.methods.wrappers.per_member import PerMember
from tta_plugins.methods.wrappers.replay import Replay

WAITS_FOR_THE_DEVICE = ("_local_scalar_dense", "nonzero", "masked_select", "index.Tensor", "unique", "is_nonzero")
METHODS = {
    "clesp": lambda: CLESP(members(classes=2), loss_scale=1e-8, guard=0.1),
    "tent": lambda: PerMember([Tent(member, Optim("SGD", 0.1)) for member in members()]),
}


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, kernel, types, arguments=(), keywords=None):
        if any(name in str(kernel) for name in WAITS_FOR_THE_DEVICE):
            raise RuntimeError(f"{kernel} is not permitted while capturing")
        outputs = kernel(*arguments, **(keywords or {}))
        self.calls.append((kernel, arguments, keywords or {}, outputs))
        return outputs

    @torch.no_grad()
    def replay(self):
        for kernel, arguments, keywords, outputs in self.calls:
            for kept, fresh in zip(tree_leaves(outputs), tree_leaves(kernel(*arguments, **keywords)), strict=True):
                if isinstance(kept, torch.Tensor) and kept.data_ptr() != fresh.data_ptr():
                    kept.copy_(fresh)


def capture(step):
    step()
    with Recording() as recording:
        logits = step()
    return recording.replay, logits


@pytest.mark.parametrize("name", METHODS)
def test_replay_equals_the_eager_step_through_a_short_batch_a_reset_and_a_resume(name):
    def history(method, step):
        torch.manual_seed(0)
        answers = [step(images(size, seed)) for seed, size in enumerate([64, 64, 5, 64])]
        saved = {key: value.clone() if torch.is_tensor(value) else value for key, value in method.state_dict().items()}
        method.reset()
        answers += [step(images(64, seed)) for seed in (5, 6)]
        method.load_state_dict(saved)
        return [*answers, step(images(64, 7))]

    eager, graphed = METHODS[name](), METHODS[name]()
    replay = Replay(graphed, 64, capture)
    torch.testing.assert_close(history(graphed, replay.step), history(eager, eager.step), atol=0, rtol=0)
    assert replay.replay is not None


def test_what_cannot_be_captured_runs_eagerly_and_says_why(caplog):
    caplog.set_level(logging.INFO, "tta_plugins")
    method, plain = METHODS["clesp"](), METHODS["clesp"]()
    method.members[0].register_forward_hook(lambda module, inputs, output: output if output.sum().item() else None)
    replay = Replay(method, 32, capture)
    for _ in range(2):
        torch.testing.assert_close(replay.step(images()), plain.step(images()), atol=0, rtol=0)
    assert Replay(PerMember([EATA(members(1)[0], fisher_alpha=0.0)]), 32, capture).step(images()).shape == (1, 32, 10)
    assert ["not permitted" in caplog.messages[0], "depends on its data" in caplog.messages[1]] == [True, True]
    assert len(caplog.messages) == 2
