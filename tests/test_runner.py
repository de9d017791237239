import json
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, network, write_cifar
from tta_plugins.run.scoring import Scorer, summarise

from tta_plugins.core.adapter import Adapter
from tta_plugins.data.batches import Samples
from tta_plugins.data.images import ArrayImages
from tta_plugins.utils import console


def interrupt(monkeypatch, after, error=KeyboardInterrupt):
    """Fail once, when the method has seen `after` batches."""
    forward, calls = Adapter.step, []

    def failing(self, images):
        calls.append(len(images))
        if len(calls) == after + 1:
            raise error
        return forward(self, images)

    monkeypatch.setattr(Adapter, "step", failing)
    return calls


def test_the_run_folder(demo, finish):
    run = finish(*demo("clesp"))
    record, saved = run.record, run.predictions
    assert sorted(path.name for path in run.folder.glob("[!.]*")) == [
        "config.yaml",
        "log.txt",
        "predictions.npz",
        "results.json",
        "values.csv",
    ]
    assert (record["format"], record["method"], record["setting"], record["combine"]) == (
        1,
        "clesp",
        "continual",
        "vote",
    )
    for number, domain in enumerate(record["domains"]):
        rows = saved["domain"] == number
        assert domain["error"] == pytest.approx(100 * np.mean(saved["vote"][rows] != saved["label"][rows]))
        assert domain["member_errors"][1] == pytest.approx(
            100 * np.mean(saved["members"][rows, 1] != saved["label"][rows])
        )
        line = (
            rf"^\[\d\d/\d\d/\d\d [\d:]{{8}}\] \[\w+\.py: +\d+\]: error % \[{domain['name']}5\]: {domain['error']:.2f}%$"
        )
        assert re.search(line, run.log, re.MULTILINE)
    assert run.log.endswith(f"mean error: {record['mean_error']:.2f}%\n")
    assert "demo:narrow" in run.out.splitlines()[-6] and "A demo" in run.out
    assert finish("--cfg", run.folder / "config.yaml", "SAVE_DIR", "again").predicts_as(run)


def test_a_seed_fixes_the_predictions_and_the_stream_is_the_same_for_every_method(demo, finish):
    def run(name, seed, folder):
        return finish(*demo(name, "RNG_SEED", seed, "TEST.SHUFFLE", True, "SAVE_DIR", folder))

    first, other_seed, other_method = run("clesp_plus", 0, "a"), run("clesp_plus", 1, "a"), run("source", 0, "a")
    assert run("clesp_plus", 0, "b").predicts_as(first) and not other_seed.predicts_as(first)
    assert first.record["stream"] == other_method.record["stream"] != other_seed.record["stream"]
    assert first.record["stream"]["design"] == other_seed.record["stream"]["design"]


def test_episodic_forgets_and_continual_does_not(demo, finish):
    def last_domain(*words):
        return finish(*demo("tent", "OPTIM.LR", 0.1, *words)).record["domains"][-1]["diagnostics"]

    alone = last_domain("CORRUPTION.TYPE", "pixelate")
    assert last_domain("SETTING", "episodic") == alone != last_domain()


@pytest.mark.parametrize(
    ("name", "words", "after", "batches"),
    [
        ("clesp_plus", (), 3, 2),
        ("rotta", (), 3, 2),
        (
            "eata",
            ("TEST.BATCH_SIZE", 1, "TEST.WINDOW_LENGTH", 8, "CORRUPTION.NUM_EX", 20, "SOURCE.NUM_SAMPLES", 16),
            25,
            20,
        ),
    ],
)
def test_a_killed_run_resumes_at_the_last_finished_domain(
    demo, finish, command, monkeypatch, name, words, after, batches
):
    whole = finish(*demo(name, *words, "SAVE_DIR", "whole"))
    calls = interrupt(monkeypatch, after)
    assert command(*demo(name, *words)).status == 130
    assert not list(Path("logs").rglob("results.json"))
    resumed = finish(*demo(name, *words))
    assert resumed.predicts_as(whole) and resumed.record["domains"] == whole.record["domains"]
    assert len(calls) == after + 1 + batches and resumed.log.count("error % [") == 2


def test_a_checkpoint_of_format_1_still_resumes(finish, monkeypatch):
    """It also pins the folder's name, by which the same command finds its run again."""
    shutil.copytree(ROOT / "tests/stored/format1/interrupted", ".", dirs_exist_ok=True)
    write_cifar(Path("data"), corruptions=("snow", "fog"))
    calls = interrupt(monkeypatch, after=2)
    resumed = finish("--cfg", "run.yaml")
    assert calls == [64] and [domain["name"] for domain in resumed.record["domains"]] == ["snow", "fog"]
    assert resumed.record["earlier_revisions"] == [1] and "clesp_plus (revisions 1 and 4)" in resumed.out


def test_a_checkpoint_of_format_2_still_resumes(finish, monkeypatch):
    shutil.copytree(ROOT / "tests/stored/format2/interrupted", ".", dirs_exist_ok=True)
    calls = interrupt(monkeypatch, after=2)
    resumed = finish("--cfg", "run.yaml")
    assert calls == [2] and [domain["name"] for domain in resumed.record["domains"]] == ["day", "night"]


def test_running_out_of_memory_names_the_keys_and_keeps_the_finished_domains(demo, refused, finish, monkeypatch):
    interrupt(monkeypatch, 2, torch.OutOfMemoryError("CUDA out of memory"))
    assert "TEST.BATCH_SIZE" in refused(*demo("tent"))
    assert "Resuming after 1 finished" in finish(*demo("tent")).log


def test_a_finished_run_is_never_overwritten_or_passed_off_for_new_weights(demo, demo_cache, finish, command, refused):
    shutil.copytree(demo_cache, "own")
    words = demo("source", "CKPT_DIR", "own")
    results = finish(*words).folder / "results.json"
    before = results.read_bytes()
    assert "already finished" in command(*words).out
    changed = torch.load("own/demo/deep.pt")
    changed["0.weight"] *= 2
    torch.save(changed, "own/demo/deep.pt")
    assert "other weights or images" in refused(*words)
    assert results.read_bytes() == before


def test_a_diverging_run_leaves_no_result(demo, refused):
    assert "NaN or infinite" in refused(*demo("clesp", "CLESP.GUARD", 0, "OPTIM.LR", 1e30))
    assert not list(Path().rglob("results.json"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("DEVICE", "cuda:99"), "DEVICE cuda:99 is absent"),
        (("MODEL.MEMBERS", "[demo:deep,python:helpers:three]"), "python:helpers:three has 3"),
        (("MODEL.MEMBERS", "[demo:deep,python:helpers:without_norm]"), "on python:helpers:without_norm"),
        (("MODEL.MEMBERS", "cifar:resnet21"), "Did you mean 'resnet20'"),
    ],
)
def test_refusals_come_before_any_work(demo, refused, words, message):
    assert message in refused(*demo("tent", *words))
    assert not Path("logs").exists()


def test_a_mixed_stream_has_an_error_per_domain(demo, finish):
    mixed, apart = finish(*demo("source", "SETTING", "mixed_domains")), finish(*demo("source"))
    assert [d["member_errors"] for d in mixed.record["domains"]] == [
        d["member_errors"] for d in apart.record["domains"]
    ]


def test_the_clean_error_is_measured_without_learning(demo, finish):
    measured = finish(*demo("clesp_plus", "TEST.CLEAN_AFTER", True))
    assert measured.predicts_as(finish(*demo("clesp_plus")))
    unadapted = finish(*demo("source", "TEST.CLEAN_AFTER", True)).record["domains"][0]["clean_error"]
    assert unadapted == finish(*demo("source", "CORRUPTION.TYPE", "clean")).record["mean_error"] < 10


def test_fast_paths_change_no_answer_and_precision_is_recorded(demo, finish):
    fast, plain = finish(*demo("tent")), finish(*demo("tent", "SPEED.CHANNELS_LAST", "never"))
    assert fast.record["mean_error"] == pytest.approx(plain.record["mean_error"], abs=0.1)
    mixed = finish(*demo("tent", "MIXED_PRECISION", True)).record
    assert (mixed["precision"], plain.record["precision"]) == ("bfloat16", "float32")
    assert mixed["domains"][0]["diagnostics"] != fast.record["domains"][0]["diagnostics"]
    assert mixed["mean_error"] == pytest.approx(plain.record["mean_error"], abs=1)


class Viewing(torch.nn.Sequential):
    def __init__(self):
        super().__init__(network()[0], torch.nn.Linear(256, 10))

    def forward(self, images):
        return self[1](self[0](images).view(len(images), -1))


def test_a_network_that_cannot_take_channels_last_still_runs(demo, finish):
    assert finish(*demo("source", "MODEL.MEMBERS", "python:test_runner:Viewing")).record["mean_error"] > 0


def test_diagnostics_by_hand():
    # Two members, two samples of class 0. They agree on the first, rightly, and split on the second.
    probs = np.array([[[0.9, 0.1], [0.6, 0.4]], [[0.7, 0.3], [0.2, 0.8]]])
    scorer = Scorer(Samples.of(ArrayImages(np.zeros((2, 1, 1), np.uint8), [0, 0]), np.arange(2)), "vote")
    scorer.add(torch.tensor(probs).log(), torch.zeros(2, 3, 1, 1))
    found = summarise(scorer.columns(), "vote")
    assert (found["error"], found["member_errors"]) == (50, [0, 50])
    assert found["diagnostics"].pop("teacher_share") == [100, 0]
    expected = {
        "clesp_loss": -(probs[0, 0] * np.log(probs[:, 0])).sum() / 2,
        "member_entropy": -(probs * np.log(probs)).sum() / 4,
        "tie_rate": 50,
        "agreement": 50,
        "accuracy": 50,
        "cross_entropy": -np.log([0.9, 0.2]).mean(),
        "member_cross_entropy": -np.log(probs[:, :, 0]).mean(),
        "mean_member_error": 25,
        "diversity": -25,
        "calibration_error": (10 + 80) / 2,
    }
    assert found["diagnostics"] == pytest.approx(expected, rel=1e-4)


def test_the_speed_benchmark_reports_ratios_within_its_run(demo, command):
    outcome = command("speed", *demo("tent"), "--steps", 1, "--batch-sizes", "8,16")
    first, second = (line.split() for line in outcome.out.splitlines()[2:4])
    assert (first[:3], first[4], second[1]) == (["tent", "8", "float32"], "1.00", "16")
    assert float(second[4]) == pytest.approx(float(second[3]) / float(first[3]), abs=0.02)


def noisy_network():
    warnings.warn("old", FutureWarning, stacklevel=1)
    warnings.warn("The parameter 'pretrained' is deprecated", stacklevel=1)
    warnings.warn("worth knowing", stacklevel=1)
    return network()


def test_deprecations_stay_out_and_a_file_gets_plain_progress_lines(demo, command, monkeypatch):
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LINES", 1e-9)
    outcome = command(*demo("source", "MODEL.MEMBERS", "python:test_runner:noisy_network", "CORRUPTION.NUM_EX", 20))
    assert json.loads(next(Path("logs").rglob("results.json")).read_text())["warnings"] == ["worth knowing"]
    assert outcome.out.count("Warning") == 1 and "Warning" not in outcome.err
    assert "\r" not in outcome.out + outcome.err and "100% 40/40" in outcome.err.splitlines()[-1]
