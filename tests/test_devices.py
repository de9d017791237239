"""The product on another device than the CPU, against the CPU.

`python -m pytest -m gpu` needs an NVIDIA GPU. Otherwise TTA_SECOND_DEVICE may name a module that simulates a device.
"""

import os

import pytest
import torch
from helpers import NEEDS_TEXT, ROOT, adapter, any_method, images, python
from torch.overrides import TorchFunctionMode

from tta_plugins.catalogue import BUILT_IN
from tta_plugins.run.device import find_device

SIZES = (64, 64, 5, 64)


class DrawnOnTheCpu(TorchFunctionMode):
    """So that both devices get the same augmentations."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if function in (torch.rand, torch.randn, torch.randint, torch.randperm):
            return function(*arguments, **keywords | {"device": "cpu"}).to(keywords.get("device") or "cpu")
        if function in (torch.rand_like, torch.randn_like):
            return function(torch.empty(arguments[0].shape), **keywords).to(arguments[0])
        if function is torch.Tensor.uniform_:
            return arguments[0].copy_(torch.empty(arguments[0].shape).uniform_(*arguments[1:], **keywords))
        return function(*arguments, **keywords)


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn.conv, "fp32_precision", "ieee")
    return find_device("cuda")


def answers(method, step, device, sizes=SIZES):
    torch.manual_seed(1)
    found = [step(images(size, seed).to(device)).cpu() for seed, size in enumerate(sizes)]
    method.reset()
    return torch.cat([*found, step(images(sizes[0]).to(device)).cpu()], dim=1)


def require_alike(ours, expected):
    """A rounding error can tip one of a method's thresholds, and so change a few answers."""
    assert ((ours.softmax(2) - expected.softmax(2)).abs().amax(2) < 0.01).float().mean() > 0.97


def on_device(name, device):
    with DrawnOnTheCpu():
        method = any_method(name, device)
        return answers(method, adapter(method), device, (1, 1) if name == "memo" else SIZES)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in BUILT_IN if name not in NEEDS_TEXT])
def test_cuda_predicts_as_the_cpu(name, cuda):
    require_alike(on_device(name, cuda), on_device(name, "cpu"))


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in BUILT_IN if name not in NEEDS_TEXT])
def test_bfloat16_stays_finite(name, cuda):
    schedule = adapter(any_method(name, cuda), mixed_precision=True)
    assert all(schedule(images(1 if name == "memo" else 64, seed).to(cuda)).isfinite().all() for seed in (0, 1))


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu), "simulated"])
def test_runs_the_library_and_predict_on_a_second_device(device, demo_cache):
    """In a process of its own, since a simulated device must be there before torch's first backward pass."""
    if device == "simulated" and "TTA_SECOND_DEVICE" not in os.environ:
        pytest.skip("TTA_SECOND_DEVICE names no module")
    outcome = python(ROOT / "tests/on_second_device.py", device, demo_cache)
    assert outcome.returncode == 0, outcome.stderr[-3000:]
