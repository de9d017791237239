import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import interrupt, write_colours, write_image

from tta_plugins.data.imagenet import wordnet_ids
from tta_plugins.run import loop


@pytest.fixture
def drifting(demo_cache):
    def words(name, *more):
        short = ("CCC.PARTS", 2, "CORRUPTION.NUM_EX", 300, "CCC.SPEED", 40, "CCC.CELL_IMAGES", 40)
        return ("--cfg", f"cfgs/ccc_demo/{name}.yaml", "CKPT_DIR", demo_cache, "TEST.NUM_WORKERS", 0, *short, *more)

    return words


def test_a_seed_fixes_the_stream_whatever_the_workers_and_the_parts(finish, command, drifting):
    alone = finish(*drifting("source"))
    assert alone.record["mean_error"] == pytest.approx(54, abs=12)  # 40% above chance are right
    assert finish(*drifting("source", "TEST.NUM_WORKERS", 2, "SAVE_DIR", "other")).predicts_as(alone)
    whole = finish(*drifting("source", "CCC.PARTS", 1, "CORRUPTION.NUM_EX", 600, "SAVE_DIR", "other"))
    assert np.array_equal(whole.predictions["confidence"], alone.predictions["confidence"])
    other = finish(*drifting("source", "RNG_SEED", 2))
    assert other.record["stream"]["fingerprint"] != alone.record["stream"]["fingerprint"]
    assert not other.predicts_as(alone)
    assert command("submit", "logs", "--out", "a.zip").status == 0
    assert "2 seed(s); departs from the track ccc-easy" in command("verify", "a.zip", "--data-dir", ".").out


def test_a_killed_run_resumes_to_the_same_result(finish, command, drifting, monkeypatch):
    whole = finish(*drifting("asr", "SAVE_DIR", "whole"))
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    calls = interrupt(monkeypatch, after=4)
    assert command(*drifting("asr")).status == 130
    assert finish(*drifting("asr")).predicts_as(whole) and len(calls) == 7


def test_a_report_fits_a_page_and_gives_a_level_the_mean_of_its_speeds(finish, command, drifting):
    many = ("CCC.PARTS", 30, "CORRUPTION.NUM_EX", 10)
    errors = [finish(*drifting("source", *many, "CCC.SPEED", speed)).record["mean_error"] for speed in (40, 60)]
    assert command("report", "logs", "--out", "out", "--no-plots").status == 0
    text = Path("out/report.md").read_text()
    assert "| part1 | part3 | part6 |" in text and "part30 | mean" in text and "part29" not in text
    assert "easy, mean of 2 speeds" in text and f"{np.mean(errors):.2f}" in text


@pytest.mark.parametrize("words", [("SETTING", "episodic"), ("TEST.SHUFFLE", True), ("CORRUPTION.ROUNDS", 2)])
def test_keys_that_would_reorder_it_are_refused(refused, drifting, words):
    assert f"Remove {words[0]}" in refused(*drifting("source", *words))
    assert "CCC.SPEED is for" in refused("--cfg", "cfgs/demo/source.yaml", "CCC.SPEED", 5)


def test_any_folder_drifts_and_source_images_are_never_the_streams(finish, refused):
    write_colours("clean", count=8)
    words = ["--cfg", "cfgs/ccc_folder/eata.yaml", "DATA_DIR", "clean", "MODEL.MEMBERS", "python:helpers:three"]
    words += ["CCC.PARTS", 1, "CORRUPTION.NUM_EX", 64, "CCC.LEVEL", "hard", "SOURCE.NUM_SAMPLES", 6]
    words += ["CORRUPTION.CLASSES", "blue,green,red"]
    assert "CCC.HELD_OUT" in refused(*words)
    assert "would leak" in refused(*words, "CLEAN_DIR", "clean")
    assert finish(*words, "CCC.HELD_OUT", 6).record["used_source_data"]
    assert [len(json.loads(cache.read_text())) < 100 for cache in Path("ckpt/ccc").glob("*.json")] == [True] * 2


def test_imagenet_follows_the_authors_tables_if_they_are_there(finish):
    for number, name in enumerate(wordnet_ids()[:3]):
        write_image(Path("data/val", name, f"{number}.JPEG"), number, (40, 30))
    names, table = ("gaussian_noise", "shot_noise", "impulse_noise", "contrast"), np.full((21, 21), 50.0)
    tables = {f"n1_{first}_n2_{second}": table for first, second in itertools.permutations(names, 2)}
    Path("data/ccc_accuracy_matrix.pickle").write_bytes(pickle.dumps(tables))
    words = ("MODEL.MEMBERS", "python:helpers:thousand", "CCC.PARTS", 1, "CORRUPTION.NUM_EX", 8, "CCC.LEVEL", "hard")
    run = finish("--cfg", "cfgs/ccc/source.yaml", *words)
    assert "follow the authors' accuracies" in run.log and not Path("ckpt/ccc").exists()
    assert set(run.predictions["label"]) <= {0, 1, 2} and not run.record["stream"]["official_data"]
