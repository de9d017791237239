import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, images, interrupt, members, segmenter, write_cifar

from tta_plugins import CLESPPlus, Tent, UserError, adapt, load
from tta_plugins.config.loading import load_config

pytestmark = pytest.mark.filterwarnings("ignore:The predictions have|Adapting probably")


def test_a_checkpoint_of_format_1_still_resumes(finish, monkeypatch):
    """It also pins the folder's name, by which the same command finds its run again."""
    shutil.copytree(ROOT / "tests/stored/format1/interrupted", ".", dirs_exist_ok=True)
    write_cifar(Path("data"), corruptions=("snow", "fog"))
    calls = interrupt(monkeypatch, after=2)
    resumed = finish("--cfg", "run.yaml")
    assert calls == [64] and [domain["name"] for domain in resumed.record["domains"]] == ["snow", "fog"]
    assert resumed.record["earlier_revisions"] == [1] and "clesp_plus (revisions 1 and 5)" in resumed.out


def test_a_checkpoint_of_format_2_still_resumes(finish, monkeypatch):
    shutil.copytree(ROOT / "tests/stored/format2/interrupted", ".", dirs_exist_ok=True)
    calls = interrupt(monkeypatch, after=2)
    resumed = finish("--cfg", "run.yaml")
    assert calls == [2] and [domain["name"] for domain in resumed.record["domains"]] == ["day", "night"]


STORED = ROOT / "tests/stored"
EXPECTED = torch.load(STORED / "pickled/expected.pt")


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
    assert calls == [2] and (resumed.record["earlier_revisions"], resumed.record["revision"]) == ([1], 3)


def test_a_sealed_submission_that_stopped_by_the_absolute_threshold_verifies(command):
    assert "Verified 1 run" in command("verify", STORED / "format2/offline_submission.zip").out


def test_a_removed_key_is_dropped_from_a_stored_config_and_refused_elsewhere(demo, refused):
    stored = STORED / "format1/interrupted/logs/cifar10c_clesp_plus_continual_seed1_010a4377/config.yaml"
    assert "SWAP_VIEWS" in stored.read_text() and "CLESP_PLUS.SWAP_VIEWS" not in load_config(stored).values
    assert "Unknown key" in refused(*demo("clesp_plus", "CLESP_PLUS.SWAP_VIEWS", False))


OF_SEGMENTATION = STORED / "segmentation"  # of the release that brought it
BUILDERS = {
    "tent": lambda: adapt(members(2), "tent"),
    "bare_tent": lambda: Tent(members(1)[0]),
    "segmenter": lambda: adapt(segmenter(), "cotta"),
    "roid_with_views": lambda: adapt(members(1), "roid", **{"MODEL.ADD_VIEWS": True}),
    "clesp": lambda: adapt(members(2), "clesp"),
    "clesp_plus": lambda: adapt(members(2)),
    "bare_clesp_plus": lambda: CLESPPlus(members(2)),
    "clesp_distil": lambda: adapt(members(2), "clesp_distil"),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_pickles_and_states_from_before_a_task_was_an_object(name):
    expected, loaded = torch.load(OF_SEGMENTATION / "expected.pt")[name], BUILDERS[name]()
    loaded.load_state_dict(expected["state"])
    for method in (load(OF_SEGMENTATION / f"{name}.pt"), loaded):
        torch.testing.assert_close(weights_of(method), expected["weights"], atol=0, rtol=0)
        torch.manual_seed(1)
        answers = method(images(len(expected["answers"]), 3))
        if "clesp_plus" not in name:  # whose revision has risen since
            torch.testing.assert_close(answers, expected["answers"], atol=1e-4, rtol=0)
        method.reset()
        torch.testing.assert_close(weights_of(method), weights_of(BUILDERS[name]()), atol=0, rtol=0)


def test_a_segmenters_stored_runs_verify_resume_and_are_found_finished(finish, command, monkeypatch, tmp_path):
    shutil.copytree(OF_SEGMENTATION / "runs", ".", dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    assert "Verified 1 run" in command("verify", "submission.zip").out
    assert "already finished" in command("--cfg", "tent.yaml", "SAVE_DIR", "finished").out
    calls = interrupt(monkeypatch, after=9)
    resumed, _ = finish("--cfg", "tent.yaml"), finish("--cfg", "clesp_plus.yaml")
    whole = np.load(next(Path("finished").glob("*/predictions.npz")))
    assert calls == [1, 1] and np.array_equal(resumed.predictions["confusion"], whole["confusion"])
