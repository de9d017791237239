import json
import zipfile

import pytest
import torch
import transformers
from helpers import images, members, segmenter
from PIL import Image
from torch import nn

from tta_plugins import UserError, adapt
from tta_plugins.models.encoder import Encoder


def save_tiny_dino(folder="dino"):
    torch.manual_seed(0)
    sizes = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=28)
    model = transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).eval()
    normalisation = dict(image_mean=[0.4, 0.5, 0.6], image_std=[0.2, 0.3, 0.1])
    processor = transformers.BitImageProcessor(size={"shortest_edge": 28}, crop_size=28, **normalisation)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def test_a_named_encoder_gives_what_its_own_processor_and_model_do():
    model, processor = save_tiny_dino()
    pixels = (255 * images(2, side=28)).byte()
    pictures = [Image.fromarray(each.permute(1, 2, 0).numpy()) for each in pixels]
    expected = model(**processor(pictures, return_tensors="pt")).pooler_output
    torch.testing.assert_close(Encoder("hf:dino")(pixels / 255), expected, atol=1e-4, rtol=0)
    assert Encoder("hf:dino")(images(3)[:, :1]).shape == (3, 8)  # small and grey


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ("dinov2", "An encoder is hf:NAME"),
        (7, "An encoder is hf:NAME"),
        ("timm:no_such_model", "Cannot load timm:no_such_model"),
        (nn.Identity(), r"must return one tensor of features.*\(2, 3, 8, 8\)"),
        (nn.Linear(5, 5), "fails on images"),
    ],
)
def test_what_is_no_encoder_is_refused(encoder, message):
    with pytest.raises(UserError, match=message):
        adapt(members(1)[0], encoder=encoder)(images())


def test_a_segmenter_takes_none():
    with pytest.raises(UserError, match="whole images"):
        adapt(segmenter(), encoder=nn.Flatten())(images(2))


def test_records_tables_and_submissions_mark_it(demo, finish, command):
    save_tiny_dino()
    run = finish(*demo("clesp_plus", "MODEL.ENCODER", "hf:dino", "MODEL.ARCH", "demo:wide", "CORRUPTION.NUM_EX", 100))
    assert run.record["encoder"] == {"name": "hf:dino", "weights_hash": Encoder("hf:dino").weights_hash()}
    assert "encoder hf:dino" in command("report", "logs").out
    assert command("submit", "logs", "--out", "a.zip").status == command("verify", "a.zip").status == 0
    assert "encoder hf:dino" in json.loads(zipfile.ZipFile("a.zip").read("manifest.json"))["entries"][0]["note"]
