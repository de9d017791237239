"""Against real images and trained members. These skip unless TTA_STANDIN is set; see docs/howto/develop.md."""

import os

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, python
from PIL import Image

from tta_plugins.models.cifar import ARCHITECTURES, cifar_member

# Marsden and Döbler's classes on resnet20: mean error and tolerance.
REFERENCE = {
    "source": (49.07, 0.05),
    "norm": (30.06, 0.05),
    "tent": (27.05, 0.3),
    "eata": (27.01, 0.3),
    "eta": (27.02, 0.3),
    "rdumb": (27.02, 0.3),
    "rpl": (27.72, 0.3),
    "sar": (29.35, 0.3),
    "deyo": (27.11, 0.6),
    "roid": (27.43, 0.6),
    "cotta": (24.42, 1.0),
}
CHEAP = ("source", "norm", "tent", "eata")


def on_standin(standin, name):
    paths = ("DATA_DIR", standin / "data", "CLEAN_DIR", standin / "clean", "MODEL.WEIGHTS_DIR", standin / "members")
    return ("--cfg", f"cfgs/cifar10c/{name}.yaml", *paths)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_architectures_match_the_upstream_definitions(standin, name):
    paths = [next(standin.glob(f"clean/*/{row:05}.png")) for row in range(16)]
    batch = torch.tensor(np.array([Image.open(path) for path in paths])).permute(0, 3, 1, 2) / 255
    member = cifar_member(name, 10, standin, standin / f"members/cifar10_{name}.pt")
    member.try_channels_last(batch)
    np.testing.assert_allclose(member(batch).detach(), np.load(standin / "clean_logits.npz")[name], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", REFERENCE)
def test_reference_errors(standin, finish, name):
    if name not in CHEAP and "TTA_STANDIN_ALL" not in os.environ:
        pytest.skip("slow; set TTA_STANDIN_ALL")
    record = finish(*on_standin(standin, name), "MODEL.ARCH", "cifar:resnet20", "CORRUPTION.NUM_EX", 1000).record
    assert record["mean_error"] == pytest.approx(REFERENCE[name][0], abs=REFERENCE[name][1])


def test_todays_code_gives_the_readmes_figure_for_clesp_plus_on_its_first_corruption(standin, finish):
    lines = pd.read_csv(ROOT / "logs/reference/results.csv")
    recorded = lines.query("folder == 'full_length' and row == 'CLESP+ by default'").iloc[0]
    defaults = ("CLESP_PLUS.PASSES", 1.25, "CLESP_PLUS.SHARPNESS", 30, "CLESP_PLUS.FLIP", False)
    stream = ("MODEL.ARCH", "cifar:resnet20", "CORRUPTION.TYPE", recorded["domain"])
    record = finish(*on_standin(standin, "clesp_plus"), *defaults, *stream).record
    assert record["revision"] == recorded["revision"]
    assert record["mean_error"] == pytest.approx(recorded["value"], abs=0.3)  # another CPU rounds otherwise


@pytest.mark.parametrize("name", ["clesp", "clesp_plus"])
def test_marsdens_runner_and_ours_agree(standin, finish, name):
    if "TTA_MARSDEN" not in os.environ:
        pytest.skip("TTA_MARSDEN names no checkout's classification folder")
    members = "[cifar:resnet20,cifar:shufflenetv2_x0_5]"
    words = (
        *on_standin(standin, name),
        "MODEL.MEMBERS",
        members,
        "CORRUPTION.TYPE",
        "[motion_blur,snow]",
        "CORRUPTION.NUM_EX",
        600,
    )
    hosted = python("-m", "tta_plugins", "host", "marsden", os.environ["TTA_MARSDEN"], *words, "SAVE_DIR", "host")
    assert hosted.returncode == 0 and "cifar10_c error % [snow5][#samples=600]" in hosted.stderr, hosted.stderr
    theirs = float(hosted.stderr.rpartition("mean error: ")[2].partition("%")[0])
    assert theirs == pytest.approx(finish(*words, "PEER", "marsden").record["mean_error"], abs=1)
