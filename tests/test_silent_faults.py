"""Inputs that would give a wrong number without a word."""

import json
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import three, write_image
from PIL import Image
from torch import nn

from tta_plugins import UserError
from tta_plugins.config.loading import load_config
from tta_plugins.data.batches import Batches, Samples
from tta_plugins.data.images import FileImages, fit_photo
from tta_plugins.leaderboard.verify import check_run
from tta_plugins.metrics.health import require_class_order
from tta_plugins.records import record, tuning
from tta_plugins.sweep import workers
from tta_plugins.sweep.grid import Job, write_plans

SOURCE = ("--cfg", "cfgs/folder/source.yaml", "MODEL.MEMBERS")
THREE = (*SOURCE, "python:helpers:three")


def by_colour():
    """Its classes are red, green and blue."""
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def with_softmax():
    return nn.Sequential(three(), nn.Softmax(1))


def write_colours(domain="data/day", count=4):
    for name in ("red", "green", "blue"):
        Path(domain, name).mkdir(parents=True)
        for number in range(count):
            Image.new("RGB", (32, 32 + number), name).save(f"{domain}/{name}/{number}.png")


def said(run):
    return " ".join(run.record["warnings"])


def test_a_permutation_that_explains_the_errors_is_refused(finish, refused):
    write_colours()
    words = (*SOURCE, "python:test_silent_faults:by_colour")
    assert "the error would be 0.0%" in refused(*words)
    run = finish(*words, "CORRUPTION.CLASSES", "red,green,blue")
    assert run.record["mean_error"] == 0 and not said(run)


@pytest.mark.parametrize(("classes", "count"), [(2, 40), (10, 30), (1000, 500), (10, 2000)])
def test_errors_at_random_are_not_taken_for_a_permutation(classes, count):
    for seed in range(5):
        assert require_class_order("", *np.random.default_rng(seed).integers(classes, size=(2, count)), "") is None


def test_class_folders_in_the_place_of_domains_are_refused(refused):
    write_colours("data")
    assert "look like classes" in refused(*THREE)


def test_a_member_with_a_softmax_or_a_normalisation_for_bytes_answers_as_the_plain_one(finish):
    write_colours()
    plain, soft, in_bytes = (
        finish("--cfg", "cfgs/folder/source.yaml", "MODEL.MEMBERS", f"{{ARCH: 'python:{arch}', MEAN: {m}, STD: {s}}}")
        for arch, m, s in (
            ("helpers:three", 0.4, 0.2),
            ("test_silent_faults:with_softmax", 0.4, 0.2),
            ("helpers:three", 102, 51),
        )
    )
    confidence = [run.record["domains"][0]["health"]["confidence"] for run in (plain, soft, in_bytes)]
    assert confidence[1:] == pytest.approx([confidence[0]] * 2, abs=1e-3)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_rotated_grey_tiff_comes_out_upright(dtype):
    upright = np.random.default_rng(0).integers(256, size=(6, 10))
    stored = np.rot90(upright * (257 if dtype is np.uint16 else 1)).astype(dtype)
    Image.fromarray(stored).save("a.tif", tiffinfo={274: 6})
    assert np.array_equal(FileImages(Path(), ["a.tif"], [0], fit=lambda x: fit_photo((10, 6), x))[0][..., 0], upright)


CORRUPT = ("corrupt", "photos", "--out", "data", "--corruptions", "contrast", "--jobs", 1)


def test_corrupt_refuses_a_tiny_image_before_it_writes(refused):
    write_colours("photos")
    write_image(Path("photos/red/9.png"), size=(8, 8))
    assert "9.png is smaller" in refused(*CORRUPT) and not Path("data").exists()


def test_an_unfinished_folder_does_not_run_and_can_be_finished(command, refused, finish):
    write_colours("photos")
    Path("photos/red/2.png").write_bytes(b"damaged")
    assert "Cannot read" in refused(*CORRUPT)
    assert "holds 8 of the 12 images" in refused(*THREE)
    Path("photos/red/2.png").unlink()
    assert "Wrote 3 file(s)" in command(*CORRUPT).out
    assert finish(*THREE).record["domains"][0]["samples"] == 11
    Path("data/contrast/red/0.png").unlink()
    assert "holds 10 of the 11" in said(finish(*THREE, "DESC", "thinned"))


def test_a_namesake_that_is_added_later_adds_one_image(command):
    write_image(Path("photos/a.jpg"), size=(32, 32))
    command(*CORRUPT)
    write_image(Path("photos/a.png"), 1, size=(32, 32))
    assert "Wrote 1 file(s)" in command(*CORRUPT).out and len(list(Path("data").rglob("*.png"))) == 2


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
    assert not tuning.of_keys(values)["on_test_data"]


def test_verify_notices_edits_to_the_method_and_its_cost(demo, finish):
    run = finish(*demo("roid"))
    config, predicted = ((run.folder / name).read_bytes() for name in (record.CONFIG, record.PREDICTIONS))
    check_run(run.record, config, predicted, None)
    edits = {
        "OPTIM.LR": lambda found: found["hyperparameters"].pop("OPTIM.LR"),
        "ROID.TEMPERATURE": lambda found: found["hyperparameters"].pop("ROID.TEMPERATURE"),
        "'scores'": lambda found: found["domains"][0]["scores"].update(ece=1.0),
        "no revision 7": lambda found: found.update(revision=7),
        "trained_parameters is 0": lambda found: found.update(trained_parameters=0),
        "passes is": lambda found: found["passes"].update(forward=0.5),
    }
    for message, edit in edits.items():
        edit(edited := json.loads(json.dumps(run.record)))
        with pytest.raises(UserError, match=message):
            check_run(edited, config, predicted, None)


def test_the_loaders_workers_leave_a_requeue_to_their_parent():
    def signalled(image):
        os.kill(os.getpid(), signal.SIGUSR2)
        return image

    write_image(Path("a.png"))
    previous = signal.signal(signal.SIGUSR2, lambda *_: Path(f"{os.getpid()}.requeued").touch())
    try:
        files = FileImages(Path(), ["a.png"] * 256, [0] * 256, fit=signalled)
        assert len(list(Batches(Samples.of(files, np.arange(256)), 64, torch.device("cpu"), workers=2))) == 4
    finally:
        signal.signal(signal.SIGUSR2, previous)
    assert [path.stem for path in Path().glob("*.requeued")] == [str(os.getpid())]


@pytest.mark.parametrize(("device", "visible"), [("cuda:1", "4,5"), ("cuda", "4")])
def test_a_run_that_names_its_gpu_still_sees_it(monkeypatch, device, visible):
    job = Job("", Path("logs/run"), load_config("cfgs/demo/tent.yaml", {"DEVICE": device}))
    write_plans([job])
    environment = {"CUDA_VISIBLE_DEVICES": "4,5"}
    monkeypatch.setattr(workers, "os", SimpleNamespace(environ=environment, dup2=lambda *_: None))
    monkeypatch.setattr(workers, "run_plan", lambda plan: 0)
    with pytest.raises(SystemExit):
        workers._work(job, "4", 1)
    assert environment["CUDA_VISIBLE_DEVICES"] == visible


def test_a_slurm_job_has_no_second_gpu():
    job = Job("", Path("logs/run"), load_config("cfgs/demo/tent.yaml", {"DEVICE": "cuda:1"}))
    with pytest.raises(UserError, match="Set DEVICE cuda"):
        workers.run_on_slurm([job], workers.sbatch_options(), None)
