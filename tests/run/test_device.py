"""What goes wrong on a real machine, with torch's answers as its source gives them."""

import pytest
import torch

from tta_plugins import UserError
from tta_plugins.run import device
from tta_plugins.utils.files import usable_cpus


def test_the_log_names_the_device_and_the_record_has_tf32(demo, finish):
    run = finish(*demo("source"))
    assert "Device: cpu (" in run.log and run.record["tf32"] == []


@pytest.mark.parametrize(("capability", "kinds"), [((7, 5), []), ((8, 6), ["convolutions"])])
def test_tf32_is_torchs_default_for_convolutions_from_ampere_on(monkeypatch, capability, kinds):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert device.tf32_in_use(torch.device("cuda")) == kinds


def test_a_card_that_the_wheel_has_no_kernels_for(monkeypatch):
    def ones(*shape, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    for name, value in (("is_available", True), ("device_count", 1)):
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(torch, "ones", ones)
    with pytest.raises(UserError, match="no kernel image.*DEVICE cpu"):
        device.find_device("auto")


def test_workers_go_by_the_allocation(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 128)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(6)), raising=False)
    for allotted, expected in (("", 6), ("2", 2), ("64", 6)):
        monkeypatch.setenv("SLURM_CPUS_PER_TASK", allotted)
        monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
        assert usable_cpus() == expected


def test_determinism_turns_on_torchs_deterministic_algorithms_and_names_one_that_is_missing(finish, demo):
    finish(*demo("source", "DETERMINISM", True))
    assert torch.are_deterministic_algorithms_enabled()
    with pytest.raises(UserError, match="put_ is not deterministic"), device.explaining_device_errors():
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
    finish(*demo("source"))
    assert not torch.are_deterministic_algorithms_enabled()
