"""The names of corruptions, settings and rules. It imports nothing heavy, so reports can use it."""

import re

from tta_plugins.errors import unknown

# Tent's order, which the field follows. RobustBench lists them differently, and the order changes continual results.
CORRUPTIONS = (
    "gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "snow",
    "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression",
)  # fmt: skip
EXTRA_CORRUPTIONS = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
CLEAN = "clean"
UNLABELLED, UNKNOWN = -1, -2  # the labels of an image without one, and of a class that the members lack
IGNORED = 255  # in a mask, a pixel that does not count
SPLITS = ("tuning", "validation", "evaluation")
GRADUAL = (1, 2, 3, 4, 5, 4, 3, 2, 1)
RULES = ("mean_logit", "mean_prob", "vote")  # the ways to combine members
TUNING_RULES = ("error", "kappa", "spread")  # what `tune` can choose by
# In the order of the fields of `Schedule`.
SCHEDULE_KEYS = ("OPTIM.STEPS", "MODEL.EPISODIC", "MODEL.RESET_AFTER_NUM_UPDATES", "TEST.WINDOW_LENGTH")
OPTIM_FIELDS = {f"OPTIM.{name.upper()}": name for name in ("method", "lr", "beta", "momentum", "dampening", "nesterov")}
OPTIM_FIELDS["OPTIM.WD"] = "weight_decay"
EXAMPLES = "examples"  # the folder of a run that holds its pictures
HELD_OUT = "heldout"  # stands for a data set's extra corruptions

SETTINGS = (
    "continual", "reset_each_shift", "gradual", "mixed_domains", "correlated", "reset_each_shift_correlated",
    "gradual_correlated", "mixed_domains_correlated", "recurring", "offline",
)  # fmt: skip


def setting_name(text: str) -> str:
    name = text.strip().lower().replace("episodic", "reset_each_shift").replace("continual_correlated", "correlated")
    if name not in SETTINGS:
        raise unknown("SETTING", text, (*SETTINGS, "episodic"))
    return name


def domain_title(name: str, severity: int) -> str:
    """As in Tent's log. Clean images and a user's own domains have no severity, written 0."""
    return f"{name}{severity or ''}"


def name_key(name: str) -> str:
    """Under which the spellings of a class's name are one."""
    return re.sub(r"[\W_]+", "", name).casefold()


def plain_name(name: str) -> str:
    """A method of the user's own goes by its class."""
    return name.rpartition(":")[2] if name.startswith("python:") else name
