"""The names of corruptions, settings and rules. Imports nothing heavy, so reports can use it."""

from tta_plugins.errors import unknown

# Tent's order, which the field follows. RobustBench lists them differently, and the order changes continual results.
CORRUPTIONS = (
    "gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "snow",
    "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression",
)  # fmt: skip
EXTRA_CORRUPTIONS = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
CLEAN = "clean"
UNLABELLED, UNKNOWN = -1, -2  # the labels of an image without one, and of a class that the members lack
SPLITS = ("tuning", "validation", "evaluation")
GRADUAL = (1, 2, 3, 4, 5, 4, 3, 2, 1)
RULES = ("mean_logit", "mean_prob", "vote")  # the ways to combine members
TUNING_RULES = ("error", "kappa", "spread")  # what `tune` can choose by
HELD_OUT = "heldout"  # stands for a data set's extra corruptions

# Of the built-in methods whose predictions have changed, by name. Their classes take `revision` from here.
REVISIONS = {"clesp": 2, "clesp_plus": 3, "sar": 2, "deyo": 2, "spa": 2}

SETTINGS = (
    "continual", "reset_each_shift", "gradual", "mixed_domains", "correlated", "reset_each_shift_correlated",
    "gradual_correlated", "mixed_domains_correlated", "offline",
)  # fmt: skip


def setting_name(text: str) -> str:
    name = text.strip().lower().replace("episodic", "reset_each_shift").replace("continual_correlated", "correlated")
    if name not in SETTINGS:
        raise unknown("SETTING", text, (*SETTINGS, "episodic"))
    return name


def domain_title(name: str, severity: int) -> str:
    """As in Tent's log. Clean images and a user's own domains have no severity, written 0."""
    return f"{name}{severity or ''}"
