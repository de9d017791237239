import torch
from helpers import images, members, unchanged, weights
from torch import nn

from tta_plugins.methods import CoLearn


def test_the_sure_side_gives_the_label_and_a_tie_of_sureness_gives_none():
    """The model answers with an image's first two pixels, and the encoder sees the third."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(3, 3, bias=False), nn.Linear(3, 2, bias=False))
    model[1].weight.data, model[2].weight.data = torch.eye(3), 5 * torch.eye(3)[:2]
    rows = [[1, 0, 0]] * 4 + [[0, 1, 1]] * 4 + [[0.1, 0, 1], [1, 0, 1]]  # then one unsure, and one sure, of the other
    method = CoLearn(model, encoder=nn.Sequential(nn.Flatten(), nn.ConstantPad1d((-2, 0), 0)), threshold=0.7)
    logits, is_kept, _ = method._label(torch.tensor(rows).view(10, 1, 1, 3))
    assert logits.argmax(1).tolist() == [0] * 4 + [1] * 5 + [0] and is_kept.tolist() == [True] * 9 + [False]


def test_it_trains_all_but_the_head():
    (model,) = members(1)
    first, head = weights(model[0]), weights(model[-1])
    CoLearn(model, encoder=nn.Flatten())(images())
    assert unchanged(model[-1], head) and not unchanged(model[0], first)
