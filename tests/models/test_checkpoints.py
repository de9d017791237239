import argparse
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import Payload, images, network, three, unchanged
from safetensors.torch import save_file

from tta_plugins import UserError
from tta_plugins.models.checkpoints import load_weights
from tta_plugins.models.member import Needs
from tta_plugins.models.providers import load_member, parse_member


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
