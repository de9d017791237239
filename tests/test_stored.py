"""What users stored with earlier releases. The files in tests/stored were written by those, and never again."""

import shutil

import pytest
import torch
from helpers import ROOT, images, members
from test_runner import interrupt

from tta_plugins import UserError, adapt, load

STORED = ROOT / "tests/stored"
EXPECTED = torch.load(STORED / "pickled/expected.pt")
pytestmark = pytest.mark.filterwarnings("ignore:The predictions have|Adapting probably")


def weights_of(method):
    return [weight for network in getattr(method, "method", method).networks() for weight in network.parameters()]


@pytest.mark.parametrize("name", ["tent", "rotta", "bare_tent"])
def test_a_pickled_method_goes_on_as_it_would_have(name):
    method = load(STORED / f"pickled/{name}.pt")
    torch.manual_seed(1)
    torch.testing.assert_close(torch.cat([method(images(70, seed)) for seed in (3, 4)]), EXPECTED[name]["answers"])
    method.reset()
    torch.manual_seed(1)
    torch.testing.assert_close(method(images(70, 3)), EXPECTED[name]["after_reset"])


@pytest.mark.parametrize("name", ["clesp", "clesp_plus"])
def test_an_earlier_revision_keeps_its_weights_and_its_optimizer(name):
    pickled, fresh = load(STORED / f"pickled/{name}.pt"), adapt(members(2), name)
    fresh.load_state_dict(EXPECTED[name]["state"])
    for method in (pickled, fresh):
        assert all(map(torch.equal, weights_of(method), EXPECTED[name]["weights"]))
        assert all(state["step"] > 0 for state in method.method.optimizer.state.values())
        assert method.health()["samples"] == 160 and method.export()(images()).shape == (32, 10)
        assert method(images(70)).isfinite().all()
        method.reset()
        assert all(map(torch.equal, weights_of(method), (p for member in members(2) for p in member.parameters())))


def test_load_opens_todays_files_and_names_a_bad_one():
    method = adapt(members(1)[0], "tent")
    method(images())
    torch.save({"method": method}, "now.pt")
    assert load("now.pt")["method"](images(seed=1)).equal(method(images(seed=1)))
    with pytest.raises(UserError, match="Cannot load"):
        load(STORED / "format1/run/config.yaml")


def test_the_same_command_resumes_a_run_of_clesps_first_revision(finish, monkeypatch):
    shutil.copytree(STORED / "format2/interrupted_clesp", ".", dirs_exist_ok=True)
    calls = interrupt(monkeypatch, after=2)
    resumed = finish("--cfg", "run.yaml")
    assert calls == [2] and (resumed.record["earlier_revisions"], resumed.record["revision"]) == ([1], 2)


def test_a_sealed_submission_that_stopped_by_the_absolute_threshold_verifies(command):
    assert "Verified 1 run" in command("verify", STORED / "format2/offline_submission.zip").out


def test_a_config_that_names_a_removed_key_opens(demo, finish):
    run = finish(*demo("source", "SPEED.CUDA_GRAPH", True, "CLESP_PLUS.SWAP_VIEWS", False))
    assert "SPEED.CUDA_GRAPH has no effect" in run.log and "CUDA_GRAPH" not in (run.folder / "config.yaml").read_text()
