from argparse import Namespace
from pathlib import Path

import pytest
import torch
from helpers import network, tiny_vit

from tta_plugins.models.training_inputs import training_inputs


@pytest.mark.parametrize(
    ("beside", "size"),
    [
        ({"args": Namespace(img_size=48, input_size=None)}, (48, 48)),
        ({"args": Namespace(img_size=48, input_size=[3, 32, 64])}, (32, 64)),
        ({"args": Namespace(train_crop_size=176, val_crop_size=224)}, (224, 224)),
        ({"hyper_parameters": {"image_size": 96}}, (96, 96)),
        ({"epoch": 3}, None),
    ],
)
def test_the_size_that_a_training_script_saved(beside, size):
    torch.save({"state_dict": network().state_dict(), **beside}, "own.pt")
    assert training_inputs(Path("own.pt")) == (size, None)


def test_a_transformers_size_follows_from_its_positions_and_the_normalisation_is_read():
    torch.save({"model": tiny_vit(side=24).state_dict(), "args": Namespace(mean=[0.5], std=[0.2])}, "own.pt")
    assert training_inputs(Path("own.pt")) == ((24, 24), ([0.5], [0.2]))
