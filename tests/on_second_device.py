"""python on_second_device.py cuda|simulated DEMO_CACHE. It fails unless the device does what the CPU does."""

import csv
import json
import os
import runpy
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from helpers import corrupted_digits, error, images, segmenter, serve, write_cifar, write_frames
from PIL import Image

from tta_plugins import adapt, cli
from tta_plugins.models.cifar import ARCHITECTURES
from tta_plugins.models.demo import demo_member
from tta_plugins.run import loop

CPU = torch.device("cpu")
CACHE = Path(sys.argv[2])
FADED, LABELS = (part[:256] for part in corrupted_digits("contrast"))


def command(device, *words):
    with mock.patch("tta_plugins.run.device.find_device", return_value=device):
        return cli.main([str(word) for word in words])


def record_of(device, name, *words):
    folder = Path(name, device.type)
    assert command(device, *words, "SAVE_DIR", folder) == 0
    return json.loads(next(folder.glob("*/results.json")).read_text())


def the_main_command(device):
    write_cifar(Path("data"))
    Path("members").mkdir()
    for name, build in ARCHITECTURES.items():
        torch.save(build(10).state_dict(), f"members/cifar10_{name}.pt")
    words = ("--cfg", "cfgs/cifar10c/clesp.yaml", "MODEL.WEIGHTS_DIR", "members", "CORRUPTION.TYPE", "fog")
    here, there = (record_of(each, "main", *words, "CORRUPTION.NUM_EX", 4) for each in (CPU, device))
    assert here["domains"][0]["member_errors"] == there["domains"][0]["member_errors"]


def a_segmenter(device):
    write_frames("frames", count=2)
    for name in ("clesp_plus", "cotta"):
        words = ("--cfg", f"cfgs/segmentation_folder/{name}.yaml", "DATA_DIR", "frames")
        here, there = (
            record_of(each, name, *words, "MODEL.ARCH", "python:helpers:segmenter") for each in (CPU, device)
        )
        assert abs(here["mean_miou"] - there["mean_miou"]) < 0.5
    method, frames = adapt(segmenter().to(device), "source"), images(3).to(device)
    assert method.compare(frames, method(frames).argmax(1))["miou"] == 100


def the_library(device):
    for name, options in (("clesp_plus", {}), ("tent", {"window": 32}), ("rotta", {})):
        model, count = demo_member("deep", CACHE / "demo", None).network, 40 if options else 256
        on_cpu = adapt(model, name, **options)
        expected = error(serve(on_cpu, FADED[:count]), LABELS[:count])
        method = adapt(model.to(device), name, **options)
        assert abs(error(serve(method, FADED[:count].to(device)).cpu(), LABELS[:count]) - expected) < 5
        assert method.health()["samples"] == count

        method.load_state_dict(on_cpu.state_dict(images=True))
        exports = serve(method.export(), FADED.to(device)).cpu(), serve(on_cpu.export(), FADED)
        assert abs(error(exports[0], LABELS) - error(exports[1], LABELS)) < 3
        method(FADED[:20].to(device))
        method.to(CPU)(FADED[:50])
        assert method.health()["samples"] == count + 70


def predict(device):
    Path("photos").mkdir()
    for number, image in enumerate(FADED[:128]):
        Image.fromarray((255 * image[0]).byte().numpy()).save(f"photos/{number:03}.png")
    words = ("predict", "photos", "--model", "demo:deep", "--out", "a.csv", "--export", "plain.pt", "CKPT_DIR", CACHE)
    assert command(device, *words) == 0
    predicted = [int(row["prediction"]) for row in csv.DictReader(Path("a.csv").read_text().splitlines())]
    assert np.mean(predicted == LABELS[:128].numpy()) > 0.8
    assert error(serve(torch.load("plain.pt", weights_only=False), FADED), LABELS) < 20


def resuming(device):
    words = ("--cfg", "cfgs/demo/clesp_plus.yaml", "MODEL.ARCH", "demo:deep", "CKPT_DIR", CACHE, "DETERMINISM", True)
    words += ("CORRUPTION.TYPE", "contrast", "CORRUPTION.NUM_EX", 200, "TEST.BATCH_SIZE", 40)
    whole, answer = record_of(device, "whole", *words), loop.OnlineLoop._answer

    def interrupted(self, images, checkpoint):
        if checkpoint.streamed == 120:
            raise KeyboardInterrupt
        return answer(self, images, checkpoint)

    with (
        mock.patch.object(loop.OnlineLoop, "_answer", interrupted),
        mock.patch.object(loop, "SECONDS_BETWEEN_SAVES", 0),
    ):
        assert command(device, *words, "SAVE_DIR", Path("resumed", device.type)) == 130
    assert record_of(device, "resumed", *words)["domains"] == whole["domains"]


def few_waits(device, waits):
    """The batch is large enough for a step, and for the unadapted members' sample."""
    method = adapt(demo_member("deep", CACHE / "demo", None).network.to(device))
    method(FADED.to(device))
    waits.clear()
    method(FADED.to(device))
    assert method.method.learning.steps == 2
    assert 0 < waits.total() <= 6, waits


with ExitStack() as stack:
    warnings.simplefilter("ignore")
    second = torch.device("cuda", 0)
    if sys.argv[1] == "simulated":
        simulation = runpy.run_path(os.environ["TTA_SECOND_DEVICE"])
        second = simulation["DEV"]
        for mode in ("Function", "Dispatch"):
            stack.enter_context(simulation[mode]())
        few_waits(second, simulation["WAITS"])
    for check in (the_main_command, a_segmenter, the_library, predict, resuming):
        check(second)
