import pytest
import torch
from helpers import images, members
from timm.layers.grn import GlobalResponseNorm
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

from tta_plugins import UserError, adapt

pytestmark = pytest.mark.filterwarnings("ignore:The predictions have")


class ChannelsFirstNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width, 1, 1)), nn.Parameter(torch.zeros(width, 1, 1))

    def forward(self, x):
        return nn.functional.group_norm(x, 1) * self.weight + self.bias


@pytest.mark.parametrize(
    ("own", "usual"),
    [
        (nn.InstanceNorm2d, lambda width: nn.GroupNorm(width, width)),
        (lambda width: nn.InstanceNorm2d(width, affine=True), lambda width: nn.GroupNorm(width, width)),
        (FrozenBatchNorm2d, nn.BatchNorm2d),
        (ChannelsFirstNorm, lambda width: nn.GroupNorm(1, width)),
    ],
)
def test_tent_adapts_a_layer_as_it_does_the_usual_one_that_computes_the_same(own, usual):
    ours, theirs = (adapt(members(1, norm=norm)[0], "tent", lr=0.1) for norm in (own, usual))
    for seed in range(3):
        torch.testing.assert_close(ours(images(seed=seed)), theirs(images(seed=seed)), atol=1e-3, rtol=0)


def test_a_layer_that_only_calls_itself_a_norm_is_left_alone():
    with pytest.raises(UserError, match="stay unadapted: 1 GlobalResponseNorm"):
        adapt(members(1, norm=lambda width: GlobalResponseNorm(width, channels_last=False))[0], "tent")


def test_the_default_method_needs_no_norm_parameters_and_adds_none():
    (model,) = members(1, norm=nn.InstanceNorm2d)
    method = adapt(model)
    method(images(64))
    assert method.export(view=False).state_dict().keys() == model.state_dict().keys()
