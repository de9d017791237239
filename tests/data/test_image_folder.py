import csv
import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import write_image
from PIL import Image
from torch import nn

from tta_plugins.config.loading import load_config
from tta_plugins.run.inputs import Inputs

FOLDER = ("--cfg", "cfgs/folder/clesp_plus.yaml", "MODEL.MEMBERS", "[python:helpers:three,python:helpers:three]")


@pytest.fixture
def own_images():
    write_image(Path("data/day/cat/1.PNG"), 1, (20, 16), "RGBA")
    write_image(Path("data/day/dog/2.JPG"), 2, (9, 30), "L")
    write_image(Path("data/day/emu/3.png"), 3, (20, 16), "P")
    write_image(Path("data/night/emu/4.png"), 4)
    write_image(Path("data/wild/=1+1.png"), 5)
    for stray in ("day/cat/._1.PNG", "day/cat/notes.txt", "day/.DS_Store", "day/.ipynb_checkpoints/x.png", "README"):
        Path("data", stray).parent.mkdir(exist_ok=True)
        Path("data", stray).write_text("not an image")


def test_a_folder_of_ones_own(own_images, finish):
    run = finish(*FOLDER)
    with (run.folder / "predictions.csv").open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: (row["domain"], row["image"]))
    assert [(row["image"], row["label"]) for row in rows] == [
        ("cat/1.PNG", "cat"),
        ("dog/2.JPG", "dog"),
        ("emu/3.png", "emu"),
        ("emu/4.png", "emu"),
        ("./=1+1.png", ""),
    ]
    assert all(row["class"] == ["cat", "dog", "emu"][int(row["prediction"])] for row in rows)
    day, night, wild = (domain["error"] for domain in run.record["domains"])
    assert wild is None and run.record["mean_error"] == pytest.approx((day + night) / 2)


def test_a_domain_alone_keeps_the_class_order_of_all(own_images, finish):
    assert finish(*FOLDER, "CORRUPTION.TYPE", "Night").predictions["label"].tolist() == [2]
    words = ("CORRUPTION.TYPE", "night", "CORRUPTION.CLASSES", "[emu,cat,dog]")
    assert finish(*FOLDER, *words).predictions["label"].tolist() == [0]


def test_an_ambiguous_folder_is_refused(own_images, refused):
    assert "'emu'" in refused(*FOLDER, "CORRUPTION.CLASSES", "[cat,dog,fox]")
    write_image(Path("data/day/loose.png"))
    assert "both class folders and images" in refused(*FOLDER)


def test_images_that_sort_by_class_get_a_warning(finish):
    for number in range(30):
        write_image(Path(f"data/day/{number // 10}/{number:02}.png"), number)
    assert "sorted by label" in finish(*FOLDER, "TEST.SHUFFLE", False).record["warnings"][0]


def test_a_changed_image_is_not_answered_with_the_old_result(own_images, finish, refused):
    finish(*FOLDER)
    write_image(Path("data/day/emu/3.png"), 9, (40, 40))
    assert "other weights or images" in refused(*FOLDER)


def test_a_run_resumes_once_an_unreadable_image_is_mended(own_images, finish, refused):
    Path("data/night/emu/4.png").write_text("damaged")
    assert "night/emu/4.png" in refused(*FOLDER)
    write_image(Path("data/night/emu/4.png"))
    assert "Resuming after 1 finished" in finish(*FOLDER).log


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


def own(member="python:test_image_folder:Brightness", *more):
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


def test_a_one_channel_network_gets_grey_images(finish):
    write_levels()
    assert finish(*own("python:test_image_folder:grey")).record["mean_error"] == 0
    torch.save(timm.create_model("resnet10t", in_chans=1, num_classes=12).state_dict(), "grey.pt")
    assert finish(*own("[{ARCH: timm:resnet10t, CHECKPOINT: grey.pt}]")).record["domains"][0]["samples"] == 12


def test_each_member_gets_the_size_that_it_was_made_for():
    write_levels()
    items, seen = [], []
    for name in ("test_vit", "tf_efficientnet_b1"):
        torch.save(timm.create_model(name, num_classes=12).state_dict(), f"{name}.pt")
        items.append({"ARCH": f"timm:{name}", "CHECKPOINT": f"{name}.pt"})
    inputs = Inputs(load_config("cfgs/folder/source.yaml", {"MODEL.MEMBERS": items}))
    batch = next(iter(inputs.batches(inputs.samples(inputs.stages[0]), 1)))
    for member in inputs.members:
        member.network.register_forward_pre_hook(lambda _, given: seen.append(given[0].shape[-1]))
        member(batch)
    assert (batch.shape[-1], seen) == (240, [160, 240])


@pytest.mark.parametrize(("factory", "labels"), [("thousand", [0, 1, 999]), ("three", [0, 1, 2])])
def test_folders_of_some_wordnet_ids_fit_a_model_of_all_thousand_or_of_those_alone(finish, factory, labels):
    for number, name in enumerate(("n01440764", "n01443537", "n15075141")):
        write_image(Path("data/fog", name, "a.png"), number)
    run = finish(
        "--cfg", "cfgs/folder/source.yaml", "MODEL.MEMBERS", f"python:helpers:{factory}", "TEST.SHUFFLE", False
    )
    assert run.predictions["label"].tolist() == labels


def test_classes_that_are_filed_under_their_first_letter_go_by_their_own_names(finish):
    for number, name in enumerate(("a/abbey", "a/arena/hockey", "b/beach")):
        write_image(Path("data/day", name, "1.png"), number)
    words = ("--cfg", "cfgs/folder/source.yaml", "MODEL.MEMBERS", "python:helpers:three")
    assert "a/arena/hockey/1.png" in (run := finish(*words)).folder.joinpath("predictions.csv").read_text()
    assert sorted(zip(run.predictions["index"], run.predictions["label"], strict=True)) == [(0, 0), (1, 1), (2, 2)]
    listed = finish(*words, "CORRUPTION.CLASSES", "/b/beach,/a/abbey,/a/arena/hockey").predictions
    assert listed["label"][np.argsort(listed["index"])].tolist() == [1, 2, 0]
