"""Folders and image files as people really have them."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import write_cifar, write_image
from PIL import Image
from test_data import CIFAR, IMAGENET, first_batch, write_imagenet
from torch import nn

from tta_plugins import UserError
from tta_plugins.config.loading import load_config
from tta_plugins.data.images import FileImages
from tta_plugins.run.inputs import Inputs


class Brightness(nn.Module):
    """Perfect on images whose grey level is 20 times their class."""

    def __init__(self, channels=3):
        super().__init__()
        self.mix = nn.Conv2d(channels, 1, 1, bias=False)
        nn.init.constant_(self.mix.weight, 1 / channels)

    def forward(self, batch):
        return -(self.mix(batch).mean((2, 3)) * 255 / 20 - torch.arange(12)).abs()


def grey():
    return Brightness(1)


def own(member="python:test_image_files:Brightness", *more):
    return ("--cfg", "cfgs/folder/source.yaml", "MODEL.MEMBERS", member, *more)


def write_levels(name="{:02}/a.png"):
    for label in range(12):
        path = Path("data/day", name.format(label))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 20 * label).save(path, {".jfif": "JPEG", "": "PNG", ".dat": "PNG"}.get(path.suffix))


def test_images_of_any_format_and_depth_are_scored_and_the_rest_counted(finish):
    for name in ("a.png", "2024/may/a.png", "b.avif", "c.jfif", "no_suffix", "d.dat"):
        write_levels("{:02}/" + name)
    for stray in ("00/clip.mov", "01/2024/notes.txt", "01/.DS_Store"):
        Path("data/day", stray).write_bytes(b"no image")
    Path("data/day/00/loop").symlink_to(Path("data/day/00").resolve())
    run = finish(*own())
    assert (run.record["domains"][0]["samples"], run.record["mean_error"]) == (72, 0)
    assert all(words in run.log for words in ("Passed over 3 file(s)", "1 .mov"))


def test_the_log_says_so_when_nothing_was_passed_over(finish):
    write_levels()
    assert "Passed over 0 files" in finish(*own()).log


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "\ufeff" + "".join(f"{n} \r\n" for n in range(12)) + "\r\n"),
        ("classes.csv", ", ".join(map(str, range(12)))),
        ("list.json", json.dumps(list(range(12)))),
        ("to_number.json", json.dumps({str(n): n for n in range(12)}, sort_keys=True)),
        ("to_name.json", json.dumps({str(n): str(n) for n in range(12)}, sort_keys=True)),
    ],
)
def test_numbered_class_folders_are_refused_until_a_file_settles_them(finish, refused, name, text):
    write_levels("{}/a.png")
    assert "CORRUPTION.CLASSES" in refused(*own())
    Path(name).write_bytes(text.encode())
    record = finish(*own(), "CORRUPTION.CLASSES", name).record
    assert (record["mean_error"], record["warnings"]) == (0, [])


def test_a_missing_class_file_is_named(refused):
    assert "there is no file classes.txt" in refused(*own(), "CORRUPTION.CLASSES", "classes.txt")


def read(name):
    return FileImages(Path(), [name], [0])[0]


@pytest.mark.parametrize("name", ["a.png", "a.pgm", "a.tif"])
def test_sixteen_bits_keep_their_upper_eight(name):
    Image.fromarray(np.full((4, 4), 0x80FF, dtype=np.uint16)).save(name)
    assert np.unique(read(name)).tolist() == [128]


def test_a_twelve_bit_pgm_is_scaled_by_its_stated_maximum():
    Path("a.pgm").write_bytes(b"P5 1 1 4095 " + (1024).to_bytes(2))
    assert read("a.pgm").tolist() == [[[64] * 3]]


@pytest.mark.parametrize(("dtype", "kind"), [(np.float32, "floating-point"), (np.int32, "32-bit")])
def test_pixels_without_a_known_range_are_refused_by_name(dtype, kind):
    Image.fromarray(np.ones((4, 4), dtype=dtype)).save("a.tif")
    with pytest.raises(UserError, match=f"a.tif: .*{kind}"):
        read("a.tif")


def test_a_one_channel_network_gets_grey_images(finish):
    write_levels()
    assert finish(*own("python:test_image_files:grey")).record["mean_error"] == 0
    torch.save(timm.create_model("resnet10t", in_chans=1, num_classes=12).state_dict(), "grey.pt")
    assert finish(*own("[{ARCH: timm:resnet10t, CHECKPOINT: grey.pt}]")).record["domains"][0]["samples"] == 12


def test_each_member_gets_the_size_that_it_was_made_for():
    write_levels()
    items, seen = [], []
    for name in ("test_vit", "tf_efficientnet_b1"):
        torch.save(timm.create_model(name, num_classes=12).state_dict(), f"{name}.pt")
        items.append({"ARCH": f"timm:{name}", "CHECKPOINT": f"{name}.pt"})
    inputs = Inputs(load_config("cfgs/folder/source.yaml", {"MODEL.MEMBERS": items}))
    batch = next(iter(inputs.batches(inputs.samples(inputs.stages[0].domains), 1)))
    for member in inputs.members:
        member.network.register_forward_pre_hook(lambda _, given: seen.append(given[0].shape[-1]))
        member(batch)
    assert (batch.shape[-1], seen) == (240, [160, 240])


def test_imagenet_c_as_its_archives_unpack(refused):
    write_imagenet(3)
    Path("data/ImageNet-C/weather").mkdir()
    Path("data/ImageNet-C/fog").rename("data/ImageNet-C/weather/fog")
    assert first_batch(IMAGENET, **{"CORRUPTION.NUM_EX": 3})[1].tolist() == [979, 441, 980]
    assert "DATA_DIR is the folder above" in refused(*IMAGENET, "DATA_DIR", "data/ImageNet-C")
    write_image(Path("data/val/ILSVRC2012_val_00000001.JPEG"))
    assert "unpacks flat" in refused(*IMAGENET, "CORRUPTION.TYPE", "clean")


@pytest.mark.parametrize("data_dir", ["data", "data/CIFAR-10-C/CIFAR-10-C"])
def test_a_misplaced_cifar_c_is_not_downloaded_again(refused, data_dir):
    write_cifar(Path("data/CIFAR-10-C"))
    assert "DATA_DIR is the folder above it" in refused(*CIFAR, "DATA_DIR", data_dir)


@pytest.mark.parametrize(("factory", "labels"), [("thousand", [0, 1, 999]), ("three", [0, 1, 2])])
def test_folders_of_some_wordnet_ids_fit_a_model_of_all_thousand_or_of_those_alone(finish, factory, labels):
    for number, name in enumerate(("n01440764", "n01443537", "n15075141")):
        write_image(Path("data/fog", name, "a.png"), number)
    run = finish(
        "--cfg", "cfgs/folder/source.yaml", "MODEL.MEMBERS", f"python:helpers:{factory}", "TEST.SHUFFLE", False
    )
    assert run.predictions["label"].tolist() == labels
