from pathlib import Path

import pytest
import torch
from helpers import images, network, three, write_cifar, write_colours
from torch import nn

from tta_plugins import UserError
from tta_plugins.data.registry import DATASETS
from tta_plugins.models.cifar import ARCHITECTURES
from tta_plugins.models.member import Needs
from tta_plugins.models.providers import load_member, parse_member

# In millions, for 10 and 100 classes, as published with the weights.
PARAMETERS = {
    "resnet20": (0.27, 0.28),
    "vgg11_bn": (9.76, 9.80),
    "mobilenetv2_x0_5": (0.70, 0.82),
    "shufflenetv2_x0_5": (0.35, 0.44),
    "repvgg_a0": (7.84, 7.96),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_parameter_counts(name):
    counts = [sum(p.numel() for p in ARCHITECTURES[name](classes).parameters()) / 1e6 for classes in (10, 100)]
    assert counts == pytest.approx(PARAMETERS[name], abs=0.005)


@pytest.mark.parametrize(
    ("dataset", "bare", "title"),
    [
        ("cifar10c", "standard", "robustbench:Standard"),
        ("cifar10c", "CIFAR:ResNet20", "cifar:resnet20"),
        ("imagenetc", "Standard_R50", "robustbench:Standard_R50"),
        ("imagenetc", "resnet50", "torchvision:resnet50:IMAGENET1K_V1"),
        ("imagenetc", "resnet50_gn", "timm:resnet50_gn"),
    ],
)
def test_names_mean_what_they_mean_to_the_peers(dataset, bare, title):
    assert parse_member(bare, DATASETS[dataset].family).title == title


def test_torchvision_needs_a_weight_tag():
    with pytest.raises(UserError, match="IMAGENET1K_V2"):
        parse_member("torchvision:resnet50", "imagenet")


@pytest.mark.parametrize(
    ("item", "mean", "std"),
    [
        ({"ARCH": "timm:test_vit.r160_in1k"}, [0.5] * 3, [0.5] * 3),
        ({"ARCH": "torchvision:squeezenet1_1:IMAGENET1K_V1"}, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ({"ARCH": "python:helpers:thousand", "MEAN": [0.2], "STD": [0.4]}, [0.2], [0.4]),
    ],
)
def test_each_member_has_its_own_normalisation(item, mean, std):
    import timm
    import torchvision

    builders = {
        "timm": timm.create_model,
        "torchvision": torchvision.models.get_model,
        "python": lambda _: network(1000),
    }
    provider, name = item["ARCH"].split(":")[:2]
    plain = builders[provider](name).eval()
    torch.save(plain.state_dict(), "own.pt")
    member, batch = (
        load_member(parse_member(item | {"CHECKPOINT": "own.pt"}, "imagenet"), Needs(1000, Path())),
        images(1, side=160),
    )
    expected = plain((batch - torch.tensor(mean).view(-1, 1, 1)) / torch.tensor(std).view(-1, 1, 1))
    torch.testing.assert_close(member(batch), expected)


def test_fetch_check_shows_a_wrong_normalisation(demo, command):
    items = "[demo:deep, {ARCH: demo:deep, MEAN: 0.9, STD: 5}]"
    out = command("fetch", "--check", *demo("source", "MODEL.MEMBERS", items)).out
    right, wrong = (float(line.split()[1]) for line in out.splitlines() if line.startswith("demo:deep"))
    assert right > 90 > 50 > wrong


def test_a_bad_file_in_the_cache_gets_its_url_and_remove_it(refused):
    write_cifar(Path("data"))
    Path("ckpt/cifar").mkdir(parents=True)
    Path("ckpt/cifar/cifar10_resnet20-4118986f.pt").write_bytes(b"PK")
    message = refused("--cfg", "cfgs/cifar10c/tent.yaml", "MODEL.ARCH", "cifar:resnet20", "CORRUPTION.TYPE", "fog")
    assert "truncated" in message and "https://github.com/chenyaofo" in message and "remove it" in message


def with_softmax():
    return nn.Sequential(three(), nn.Softmax(1))


def test_a_member_with_a_softmax_or_a_normalisation_for_bytes_answers_as_the_plain_one(finish):
    write_colours()
    plain, soft, in_bytes = (
        finish("--cfg", "cfgs/folder/source.yaml", "MODEL.MEMBERS", f"{{ARCH: 'python:{arch}', MEAN: {m}, STD: {s}}}")
        for arch, m, s in (
            ("helpers:three", 0.4, 0.2),
            ("test_providers:with_softmax", 0.4, 0.2),
            ("helpers:three", 102, 51),
        )
    )
    confidence = [run.record["domains"][0]["health"]["confidence"] for run in (plain, soft, in_bytes)]
    assert confidence[1:] == pytest.approx([confidence[0]] * 2, abs=1e-3)
