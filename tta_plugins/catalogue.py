"""The names of data sets, corruptions and settings. Imports nothing heavy, so reports can use it."""

import re
from typing import NamedTuple

from tta_plugins.errors import unknown

# Tent's order, which the field follows. RobustBench lists them differently, and the order changes continual results.
CORRUPTIONS = (
    "gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "snow",
    "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression",
)  # fmt: skip
EXTRA_CORRUPTIONS = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
DEMO_CORRUPTIONS = ("gaussian_noise", "gaussian_blur", "brightness", "contrast", "elastic_transform", "pixelate")
CLEAN = "clean"
SPLITS = ("tuning", "validation", "evaluation")
GRADUAL = (1, 2, 3, 4, 5, 4, 3, 2, 1)
LISTED_IMAGENET = 5000  # the images on RobustBench's list, which the field scores ImageNet-C on
RULES = ("mean_logit", "mean_prob", "vote")  # the ways to combine members

SETTINGS = (
    "continual", "reset_each_shift", "gradual", "mixed_domains", "correlated", "reset_each_shift_correlated",
    "gradual_correlated", "mixed_domains_correlated", "offline",
)  # fmt: skip


class DatasetFacts(NamedTuple):
    """Zero stands for what only the user's folder can tell."""

    title: str
    family: str  # RobustBench's name for the clean data set
    classes: int
    images: int  # per domain
    side: int
    standard: tuple[str, ...]
    extra: tuple[str, ...] = ()


DATASETS = {
    "cifar10c": DatasetFacts("CIFAR-10-C", "cifar10", 10, 10_000, 32, CORRUPTIONS, EXTRA_CORRUPTIONS),
    "cifar100c": DatasetFacts("CIFAR-100-C", "cifar100", 100, 10_000, 32, CORRUPTIONS, EXTRA_CORRUPTIONS),
    "imagenetc": DatasetFacts("ImageNet-C", "imagenet", 1000, 50_000, 224, CORRUPTIONS, EXTRA_CORRUPTIONS),
    "demo": DatasetFacts("Demo digits", "", 10, 800, 16, DEMO_CORRUPTIONS),
    "folder": DatasetFacts("Image folder", "", 0, 0, 0, ()),
}


def dataset_name(text: str) -> str:
    """`cifar10`, `cifar10_c` and `CIFAR-10-C` are one data set."""
    plain = re.sub(r"[-_ ]", "", text.lower())
    for name in (plain, plain + "c"):
        if name in DATASETS:
            return name
    raise unknown("data set (CORRUPTION.DATASET)", text, DATASETS)


def setting_name(text: str) -> str:
    name = text.strip().lower().replace("episodic", "reset_each_shift").replace("continual_correlated", "correlated")
    if name not in SETTINGS:
        raise unknown("SETTING", text, (*SETTINGS, "episodic"))
    return name


def domain_title(name: str, severity: int) -> str:
    """As in Tent's log. Clean images and a user's own domains have no severity, written 0."""
    return f"{name}{severity or ''}"
