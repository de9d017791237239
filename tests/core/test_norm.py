import pytest
import torch
from helpers import images, network
from torch import nn
from torch.nn import functional as F

from tta_plugins.methods.norm import Norm


def test_timms_batch_norm_keeps_its_activation():
    from timm.layers import BatchNormAct2d

    layer = BatchNormAct2d(3)
    torch.testing.assert_close(Norm(layer)(images()), F.batch_norm(images(), None, None, training=True).relu())
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(BatchNormAct2d(3))  # keeps `act`, and never calls it
    torch.testing.assert_close(Norm(converted)(images()), F.batch_norm(images(), None, None, training=True))


def half_frozen():
    from torchvision.ops import FrozenBatchNorm2d

    return network(norm=FrozenBatchNorm2d).append(torch.nn.BatchNorm1d(10))


@pytest.mark.parametrize("name", ["norm", "tent", "cotta", "clesp_plus"])
def test_norm_layers_that_stay_unadapted_are_named_and_counted(demo, finish, name):
    run = finish(*demo(name, "MODEL.MEMBERS", "python:test_norm:half_frozen", "TEST.N_AUGMENTATIONS", 1))
    assert "unadapted: 1 FrozenBatchNorm2d" in run.record["warnings"][0] and "1 of 2 norm layers adapt" in run.log
