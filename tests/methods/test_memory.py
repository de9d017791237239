"""What is saved for backward at one time, and that saving less changes no step."""

import weakref

import pytest
import torch
from helpers import images, members, unchanged, weights

from tta_plugins import CLESP, CLESPPlus, Optim, Tent
from tta_plugins.core.method import Method
from tta_plugins.methods.roid import ROID


class Saved:
    def __init__(self, tensor):
        self.tensor = tensor.detach()


def most_saved(method, batch):
    """In numbers."""
    alive, counts = weakref.WeakSet(), [0]

    def pack(tensor):
        alive.add(saved := Saved(tensor))
        counts.append(sum(each.tensor.numel() for each in alive))
        return saved

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved.tensor):
        Method.forward(method, batch)
    return max(counts)


@pytest.mark.parametrize("options", [{}, {"teacher": "mean", "detach": False}, {"batch_norm": "batch"}])
def test_clesp_takes_the_same_step_in_chunks(options):
    whole, chunked = (
        CLESP(members(), Optim("SGD", 0.01), guard=0.0, loss_scale=1.0, chunk_size=size, **options) for size in (99, 7)
    )
    batch = images(30, side=32)
    assert most_saved(chunked, batch) < most_saved(whole, batch) / 2
    torch.testing.assert_close(chunked.state_dict(), whole.state_dict(), atol=1e-5, rtol=1e-3)
    assert not all(map(unchanged, (member.network for member in whole.members), map(weights, members())))


def test_clesp_plus_holds_one_members_graph():
    batch = images(64, side=32)
    three, one = (
        CLESPPlus(networks, watch_skew=False, sharpness=0, passes=3) for networks in (members(), members()[-1:])
    )
    assert most_saved(three, batch) == most_saved(one, batch) > 0


def test_roid_holds_no_more_than_tent():
    batch = images(64, side=32)
    assert most_saved(ROID(members(1)[0]), batch) < 1.05 * most_saved(Tent(members(1)[0]), batch)
