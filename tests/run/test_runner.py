import json
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import network

from tta_plugins.utils import console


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
