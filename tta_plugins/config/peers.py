"""The keys of Tent's, CoTTA's and Marsden and Döbler's configs that are not ours, and what their scripts imply."""

from typing import Any

from tta_plugins.config.keys import by_key
from tta_plugins.data.registry import dataset_class
from tta_plugins.declarations import option

# Marsden and Döbler's, where it asks for nothing that would change an answer by more than rounding.
WITHOUT_EFFECT = by_key(option("CLIP.PRECISION", "fp32", choices=("fp32", "fp16", "bf16", "amp")))


RENAMED = {"OPTIM.MT": "M_TEACHER.MOMENTUM", "OPTIM.RST": "COTTA.RST", "OPTIM.AP": "COTTA.AP"}

# Accepted at the peers' default, which asks for nothing that we don't do.
ONLY_AT_DEFAULT = {
    "ADACONTRAST.CE_SUP_TYPE": "weak_strong",
    "ADACONTRAST.CE_TYPE": "standard",
    "ADACONTRAST.CONTRAST_TYPE": "class_aware",
    "ADACONTRAST.DIST_TYPE": "cosine",
    "ADACONTRAST.REFINE_METHOD": "nearest_neighbors",
    "BN.EPS": 1e-5,
    "BN.MOM": 0.1,
    "CLIP.FREEZE_TEXT_ENCODER": True,
    "CMF.TYPE": "lp",
    "CONTRAST.MODE": "all",
    "DEYO.OCCLUSION_SIZE": 112,
    "DEYO.ROW_START": 56,
    "DEYO.COLUMN_START": 56,
    "LAME.SIGMA": 1.0,
    "LOG_DEST": "log.txt",
    "LOG_TIME": "",
    "PRINT_EVERY": -1,
    "SOURCE.NUM_WORKERS": 4,
    "SOURCE.PERCENTAGE": 1.0,
    "TEST.DEBUG": False,
    "TPT.CLASS_TOKEN_POS": "end",
    "TPT.N_CTX": 4,
}


def implied(values: dict[str, Any]) -> dict[str, Any]:
    """What the peers fix in their scripts and leave out of their files. A key that the user sets wins."""
    dataset = dataset_class(values["CORRUPTION.DATASET"])
    defaults = {"CORRUPTION.NUM_EX": dataset.standard_count, **dataset.implied_keys}
    if values["PEER"] == "tent":
        defaults["SETTING"] = "reset_each_shift"
    if values["PEER"] == "marsden":
        defaults["TEST.SHUFFLE"] = True
        if values["CORRUPTION.NUM_EX"] != -1:
            defaults["CORRUPTION.SUBSET"] = "random"
        elif "correlated" in values["SETTING"]:
            defaults["CORRUPTION.NUM_EX"] = -1
    return defaults
