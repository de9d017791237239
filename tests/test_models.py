import argparse
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import images, network, three, unchanged, write_cifar
from safetensors.torch import save_file

from tta_plugins import UserError
from tta_plugins.data.registry import DATASETS
from tta_plugins.models.checkpoints import load_weights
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


def prefixed(state, prefix):
    return {prefix + name: value for name, value in state.items()}


def twice(state):
    return prefixed(state, "student.") | prefixed(state, "teacher.")


@pytest.mark.filterwarnings("ignore:.*left out 1 key")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"state_dict": prefixed(state, "module."), "epoch": 3},
        lambda state: {"model": state, "best": np.float64(0.9), "args": argparse.Namespace(lr=0.1)},
        lambda state: {"state_dict": prefixed(state, "model._orig_mod.")},
        lambda state: {"state_dict": prefixed(state, "net.")},
        lambda state: {"state_dict": prefixed(state, "model.") | {"criterion.weight": torch.ones(10)}},
    ],
)
def test_checkpoints_as_people_save_them(wrap):
    state, loaded = network().state_dict(), network()
    torch.save(wrap(state), "saved.pth")
    load_weights(loaded, Path("saved.pth"))
    assert unchanged(loaded, state)


def test_safetensors_and_a_checkpoint_from_a_gpu(monkeypatch):
    state = network().state_dict()
    save_file(state, "saved.safetensors")
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        torch.save(state, "gpu.pt")
    assert b"cuda:0" in zipfile.ZipFile("gpu.pt").read("gpu/data.pkl")
    for name in ("saved.safetensors", "gpu.pt"):
        load_weights(loaded := network(), Path(name))
        assert unchanged(loaded, state)


class Payload:
    def __reduce__(self):
        return os.mkdir, ("executed",)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_text("<!DOCTYPE html><p>Quota"), "HTML page"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: torch.save(Payload(), path), "more than weights"),
        (lambda path: torch.save({"epoch": 1}, path), "no state dict"),
        (lambda path: torch.save(three().state_dict(), path), r"2 of another shape \(5.weight"),
        (lambda path: torch.save(prefixed(network().state_dict(), "net_"), path), "8 missing"),
        (lambda path: torch.save(twice(network().state_dict()), path), "more than once, under student. and teacher."),
        (lambda path: torch.save(network().state_dict() | {"6.bias": torch.ones(1)}, path), r"1 unexpected \(6.bias"),
        (lambda path: torch.save({"model": network().state_dict(), "log": Path("a")}, path), r"a pathlib\S*Path, and"),
        (lambda path: None, "no checkpoint"),
    ],
)
def test_bad_checkpoints_are_named(write, message):
    write(Path("bad.pt"))
    with pytest.raises(UserError, match=message):
        load_weights(network(), Path("bad.pt"))
    assert not Path("executed").exists()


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


@pytest.mark.parametrize(("plain", "average"), [("state_dict", "state_dict_ema"), ("model", "model_ema")])
def test_the_moving_average_is_taken_as_timm_takes_it_and_that_is_said(plain, average, caplog):
    import timm

    torch.save({plain: network().state_dict(), average: prefixed(network().state_dict(), "module.")}, "both.pt")
    with caplog.at_level("INFO"):
        load_weights(loaded := network(), Path("both.pt"))
    assert average in caplog.text
    assert unchanged(loaded, timm.models.load_state_dict("both.pt"))


@pytest.mark.parametrize("name", ["torchvision:googlenet:IMAGENET1K_V1", "timm:fbnetc_100.rmsp_in1k"])
def test_with_a_checkpoint_the_network_is_built_as_its_tag_builds_it(name, monkeypatch):
    import timm
    import torchvision

    if name.startswith("timm"):
        monkeypatch.setattr(timm.models._builder, "load_pretrained", lambda *arguments, **more: None)
        theirs = timm.create_model("fbnetc_100.rmsp_in1k", pretrained=True)
    else:
        state = torchvision.models.googlenet(init_weights=False).state_dict()
        monkeypatch.setattr(torchvision.models.GoogLeNet_Weights, "get_state_dict", lambda *arguments, **more: state)
        theirs = torchvision.models.googlenet(weights="IMAGENET1K_V1")
    torch.save(theirs.state_dict(), "own.pt")
    ours = load_member(parse_member({"ARCH": name, "CHECKPOINT": "own.pt"}, "imagenet"), Needs(1000, Path())).network
    assert torch.equal(ours.eval()(images(2, side=32)), theirs.eval()(images(2, side=32)))


def test_a_bad_file_in_the_cache_gets_its_url_and_remove_it(refused):
    write_cifar(Path("data"))
    Path("ckpt/cifar").mkdir(parents=True)
    Path("ckpt/cifar/cifar10_resnet20-4118986f.pt").write_bytes(b"PK")
    message = refused("--cfg", "cfgs/cifar10c/tent.yaml", "MODEL.ARCH", "cifar:resnet20", "CORRUPTION.TYPE", "fog")
    assert "truncated" in message and "https://github.com/chenyaofo" in message and "remove it" in message


def half_frozen():
    from torchvision.ops import FrozenBatchNorm2d

    return network(norm=FrozenBatchNorm2d).append(torch.nn.BatchNorm1d(10))


@pytest.mark.parametrize("name", ["norm", "tent", "cotta", "clesp_plus"])
def test_norm_layers_that_stay_unadapted_are_named_and_counted(demo, finish, name):
    run = finish(*demo(name, "MODEL.MEMBERS", "python:test_models:half_frozen", "TEST.N_AUGMENTATIONS", 1))
    assert "unadapted: 1 FrozenBatchNorm2d" in run.record["warnings"][0] and "1 of 2 norm layers adapt" in run.log
