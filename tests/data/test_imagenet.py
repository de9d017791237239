"""ImageNet's natural shifts and DomainNet-126, in their layouts, with members that read the class off the colour."""

from pathlib import Path

import pytest
import torch
from PIL import Image
from torch import nn

from tta_plugins.config.loading import load_config
from tta_plugins.data.dataset import LISTED_CLASSES

# Folder, number among ImageNet's thousand, and label.
LAYOUTS = {
    "imagenet_r": ("imagenet-r", [("n01443537", 1, 0), ("n01484850", 2, 1), ("n12267677", 988, 199)]),
    "imagenet_a": ("imagenet-a", [("n01498041", 6, 0), ("n01531178", 11, 1), ("n12267677", 988, 199)]),
    "imagenet_k": ("ImageNet-Sketch/sketch", [("n01443537", 1, 1), ("n15075141", 999, 999)]),
    "imagenet_v2": (
        "imagenet-v2/imagenetv2-matched-frequency-format-val",
        [("2", 2, 2), ("10", 10, 10), ("999", 999, 999)],
    ),
}


class ByColour(nn.Module):
    """With `lure`, class 0 wins unless it is masked. Neither ImageNet-R nor -A has it."""

    def __init__(self, classes=1000, lure=0.0):
        super().__init__()
        self.classes, self.lure = classes, nn.Parameter(torch.tensor(lure))

    def forward(self, images):
        red, green, _ = (images.mean((2, 3)) * 255).round().long().T
        logits = 5.0 * nn.functional.one_hot((red * 10 + green) % self.classes, self.classes)
        logits[:, 0] += self.lure
        return logits


def lured():
    return ByColour(lure=9.0)


def of_domainnet():
    return ByColour(126)


def write(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (60, 40), (*divmod(number, 10), 0)).save(path)


@pytest.mark.parametrize("spelling", LAYOUTS)
def test_labels_and_masks(spelling, finish, refused, command):
    folder, classes = LAYOUTS[spelling]
    member = "lured" if spelling in ("imagenet_r", "imagenet_a") else "ByColour"
    words = (
        "--cfg",
        "cfgs/imagenetr/source.yaml",
        "CORRUPTION.DATASET",
        spelling,
        "MODEL.MEMBERS",
        f"python:test_imagenet:{member}",
    )
    message = refused(*words)
    assert "https://" in message and f"data/{folder}/<" in message
    for name, number, _ in classes:
        write(Path("data", folder, name, "a.png"), number)
    run = finish(*words)
    assert sorted(run.predictions["label"]) == [label for _, _, label in classes] and run.record["mean_error"] == 0
    assert not run.record["stream"]["official_data"]
    assert command("submit", run.folder, "--out", "s.zip").status == 0
    assert command("verify", "s.zip", "--data-dir", "data").status == 0


def test_domainnet_follows_its_lists_and_the_source_domains_order(finish, refused):
    names, root = LISTED_CLASSES["domainnet126"], Path("data/DomainNet-126")
    for domain in ("clipart", "painting", "sketch"):
        for number in (0, 115, 125):
            write(root / domain / names[number] / "a.png", number)
        write(root / domain / "zigzag/a.png", 3)
    (root / "sketch_list.txt").write_bytes(b"sketch/The_Eiffel_Tower/a.png 115\r\nsketch/zebra/a.png 125\r\n")
    words = ("--cfg", "cfgs/domainnet126/source.yaml", "MODEL.MEMBERS", "python:test_imagenet:of_domainnet")
    scored = [(domain["name"], domain["samples"], domain["error"]) for domain in finish(*words).record["domains"]]
    assert scored == [("clipart", 3, 0), ("painting", 3, 0), ("sketch", 2, 0)]
    (root / "sketch_list.txt").write_text("sketch/zebra/a.png 344")
    assert "not DomainNet-126's list" in refused(*words)
    assert "best_real_2020.pth" in refused(*words[:2], "CORRUPTION.TYPE", "clipart")
    from_clipart = load_config("cfgs/domainnet126/tent.yaml", {"MODEL.MEMBERS": "domainnet:clipart"})
    assert from_clipart["CORRUPTION.TYPE"] == ["sketch", "real", "painting"]
