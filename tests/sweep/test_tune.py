import json
from pathlib import Path

import numpy as np
import pytest
from helpers import write_cifar, write_colours, write_image

from tta_plugins.config.loading import load_config
from tta_plugins.migrate.records import upgraded_tuning_keys
from tta_plugins.names import EXTRA_CORRUPTIONS
from tta_plugins.records import tuning

SOURCE = ("--cfg", "cfgs/folder/source.yaml", "MODEL.MEMBERS")
THREE = (*SOURCE, "python:helpers:three")


def test_tuning_does_not_take_test_images_as_source_data(refused):
    for domain in ("clean", "fog"):
        write_colours(f"data/{domain}", 10)
    words = (
        "tune",
        "t.yaml",
        "--out",
        "out",
        *THREE[2:],
        "CORRUPTION.TYPE",
        "fog",
        "SOURCE.NUM_SAMPLES",
        8,
    )
    for name in ("rmt", "eata"):
        Path("t.yaml").write_text(f"CFGS: [cfgs/folder/{name}.yaml]\nGRID: {{OPTIM.LR: [0.1, 0.2]}}")
        assert "8 test images" in refused(*words)


@pytest.mark.parametrize(("tuned", "tested", "meet"), [("contrast_3", "contrast_5", True), ("cam_1", "cam_2", False)])
def test_another_severity_is_no_other_data(tuned, tested, meet):
    keys = {"TUNED.TRIALS": 2, "TUNED.DATASET": "folder", "TUNED.TYPE": tuned, "CORRUPTION.TYPE": tested}
    values = load_config("cfgs/folder/tent.yaml", keys).values
    assert tuning.of_keys(values)["on_test_data"] == meet
    del values["TUNED.READ_TEST_IMAGES"]  # as a stored submission has it, which must still verify
    assert not tuning.of_keys(upgraded_tuning_keys(values))["on_test_data"]


def tune(configs, grid, *words):
    Path("tune.yaml").write_text(f"CFGS: [{configs}]\nGRID: {{{grid}}}")
    return "tune", "tune.yaml", "--out", "tuned", *words


@pytest.fixture
def on_demo(demo_cache):
    def words(grid, *more, names=("tent",)):
        short = ("CORRUPTION.TYPE", "pixelate", "MODEL.MEMBERS", "demo:deep,demo:narrow", "CKPT_DIR", demo_cache)
        return tune(", ".join(f"cfgs/demo/{name}.yaml" for name in names), grid, *short, *more)

    return words


def trials():
    paths = Path("tuned/trials").glob("*/results.json")
    return [(json.loads(path.read_text()), np.load(path.with_name("predictions.npz"))["index"]) for path in paths]


def test_the_winner_has_the_lowest_error_on_other_images_and_every_output_says_so(on_demo, command, finish):
    words = on_demo("OPTIM.LR: [1e-3, 3.0], RNG_SEED: [1, 2]", "CORRUPTION.NUM_EX", 300, names=("tent", "source"))
    outcome = command(*words)
    assert outcome.status == 0 and "edge of the grid" in outcome.out and "nothing to tune" in outcome.out
    errors = {record["hyperparameters"]["OPTIM.LR"]: record["mean_error"] for record, _ in trials()}
    assert len(trials()) == 4 and errors[1e-3] < errors[3.0]
    assert all(list(indices) == list(range(300, 600)) for _, indices in trials())
    run = finish("--cfg", "tuned/tent.yaml", "SAVE_DIR", "final")
    assert list(run.predictions["index"]) == list(range(300)) and run.record["hyperparameters"]["OPTIM.LR"] == 1e-3
    assert "tuning" not in finish("--cfg", "tuned/source.yaml", "SAVE_DIR", "final").record
    said = "Tuned on Demo digits, pixelate, images 301 to 600; by error, with labels; best of 2 trials: OPTIM.LR 0.001."
    assert command("report", "final", "--out", "out", "--no-plots").status == 0
    assert all(said in Path("out", name).read_text() for name in ("report.md", "report.csv", "tables/table1.tex"))
    assert command("submit", run.folder, "--out", "s.zip").status == 0 and said in command("report", "s.zip").out
    assert "4 finished" in command(*words).out
    changed = finish("--cfg", "tuned/tent.yaml", "OPTIM.LR", 0.5, "CORRUPTION.NUM_EX", 301).record["tuning"]
    assert changed["changed"] == ["OPTIM.LR"] and changed["on_test_data"]


@pytest.mark.parametrize(
    ("words", "tuning", "test"),
    [((), range(160), (160, -1)), (("CORRUPTION.OFFSET", 600), range(600, 800), (0, 600))],
)
def test_a_stream_of_all_images_is_split_and_kappa_chooses(on_demo, command, words, tuning, test):
    outcome = command(*on_demo("OPTIM.LR: [1e-3, 3.0]", *words, "--by", "kappa"))
    assert outcome.status == 0 and "the winners get" in outcome.out
    assert all(list(indices) == list(tuning) for _, indices in trials())
    best = max(trials(), key=lambda trial: trial[0]["domains"][0]["health"]["kappa"])[0]
    config = load_config("tuned/tent.yaml")
    assert test == (config["CORRUPTION.OFFSET"], config["CORRUPTION.NUM_EX"]) and config["TUNED.RULE"] == "kappa"
    assert best["hyperparameters"]["OPTIM.LR"] == config["OPTIM.LR"]


def test_the_held_out_corruptions_are_taken_where_their_files_are(command, refused):
    words = tune("cfgs/cifar10c/tent.yaml", "OPTIM.LR: [1e-3, 1e-2]", "CORRUPTION.TYPE", "fog", "--dry-run")
    write_cifar(Path("data"))
    assert "CORRUPTION.OFFSET" in refused(*words)
    write_cifar(Path("data"), corruptions=EXTRA_CORRUPTIONS)
    for asked in ((), ("CORRUPTION.TYPE", "heldout", "CORRUPTION.SEVERITY", 5)):
        write_cifar(Path("data"), corruptions=load_config("cfgs/cifar10c/tent.yaml")["CORRUPTION.TYPE"])
        assert "Tuning on CIFAR-10-C, the held-out corruptions" in command(*words, *asked).out


def test_without_labels_another_domain_chooses_by_spread(command, refused):
    for number in range(16):
        write_image(Path("data", "day" if number % 2 else "night", f"{number}.png"), number)
    own = ("DATA_DIR", "data", "MODEL.MEMBERS", "python:helpers:three", "CORRUPTION.TYPE", "day")
    words = tune("cfgs/folder/tent.yaml", "OPTIM.LR: [1e-3, 1e-2]", *own)
    assert "no labels" in refused(*words) and "two or more members" in refused(*words, "--by", "kappa")
    assert "overlap" in refused(*words, "--on", "day")
    assert command(*words, "--on", "night", "--by", "spread").status == 0
    config = load_config("tuned/tent.yaml")
    assert (config["CORRUPTION.TYPE"], config["TUNED.TYPE"]) == (["day"], ["night"])


def test_a_trial_that_diverges_loses(on_demo, command):
    outcome = command(*on_demo("OPTIM.LR: [1e-3, 1e38]", "OPTIM.METHOD", "SGD", "CORRUPTION.NUM_EX", 300))
    assert outcome.status == 0 and "diverged" in outcome.out and load_config("tuned/tent.yaml")["OPTIM.LR"] == 1e-3


def test_what_cannot_be_tuned_is_refused_before_any_run(on_demo, refused):
    assert "no hyperparameter" in refused(*on_demo("CORRUPTION.SEVERITY: [3, 5]"))
    assert "nothing to choose" in refused(*on_demo("RNG_SEED: [1, 2]"))
    Path("tuned").mkdir()
    Path("tuned/tent.yaml").write_text("mine")
    assert "did not write it" in refused(*on_demo("OPTIM.LR: [1e-3, 1e-2]")) and not trials()
