"""Refusing keys whose values do not go together."""

import math
import re
from typing import Any

from tta_plugins.config.keys import CORE
from tta_plugins.core.ensemble import EnsembleMethod
from tta_plugins.core.method import Method
from tta_plugins.data.registry import dataset_class
from tta_plugins.errors import UserError
from tta_plugins.tasks.registry import TASKS

MOST_DRIFTING_IMAGES = 10_000_000  # their predictions must fit the limit on a record's size
_FIXED_BY_CCC = (
    "SETTING", "TEST.SHUFFLE", "OPEN_SET.", "CORRUPTION.TYPE", "CORRUPTION.OFFSET", "CORRUPTION.SUBSET",
    "CORRUPTION.ROUNDS", "CORRUPTION.SHUFFLE_ORDER",
)  # fmt: skip


def _check_stream(values: dict[str, Any]) -> None:
    facts, setting = dataset_class(values["CORRUPTION.DATASET"]), values["SETTING"]
    count = values["CORRUPTION.NUM_EX"]
    if count == 0:
        raise UserError("CORRUPTION.NUM_EX must be at least 1, or -1 for all images.")
    if 0 < facts.images < count:
        raise UserError(f"CORRUPTION.NUM_EX is {count}, but {facts.title} has {facts.images} images per domain.")
    if 0 < facts.images < values["CORRUPTION.OFFSET"] + max(count, 1):
        raise UserError(f"CORRUPTION.OFFSET leaves too few of {facts.title}'s {facts.images} images per domain.")
    stated = [key for key in CORE if key.startswith("MASKS.") and values[key] != CORE[key].default]
    if stated and not facts.has_users_masks:
        raise UserError(f"{stated[0]} is for your own masks, in CORRUPTION.DATASET segmentation_folder.")
    if values["SOURCE.DOMAIN"] and not facts.other_domains:
        raise UserError(f"{facts.title} has no SOURCE.DOMAIN to choose.")
    if not facts.is_users and (values["CORRUPTION.CLASSES"] or values["CORRUPTION.IMAGE_SIZE"]):
        raise UserError("CORRUPTION.CLASSES and CORRUPTION.IMAGE_SIZE are for a folder of your own images only.")
    if "gradual" in setting and not facts.severities:
        raise UserError(f"SETTING gradual needs severities, and CORRUPTION.DATASET {facts.name} has none.")
    if re.search("mixed|recurring", setting) and len(set(values["CORRUPTION.TYPE"])) < len(values["CORRUPTION.TYPE"]):
        raise UserError(f"CORRUPTION.TYPE names a corruption twice, which SETTING {setting} cannot tell apart.")
    if values["TEST.IMBALANCE"] > 1 and values["CORRUPTION.SUBSET"] == "balanced":
        raise UserError("TEST.IMBALANCE and CORRUPTION.SUBSET balanced contradict each other.")
    if values["TEST.DELTA_DIRICHLET"] and "correlated" not in setting:
        raise UserError(f"TEST.DELTA_DIRICHLET needs a correlated SETTING, not {setting}.")
    if values["TEST.WINDOW_LENGTH"] > 1 and (values["TEST.BATCH_SIZE"] > 1 or values["MODEL.EPISODIC"]):
        raise UserError("TEST.WINDOW_LENGTH needs TEST.BATCH_SIZE 1, and MODEL.EPISODIC off.")
    if values["PEER"] in ("tent", "cotta") and setting not in ("continual", "reset_each_shift"):
        raise UserError(f"PEER {values['PEER']} has no SETTING {setting}.")


def _check_drift(values: dict[str, Any]) -> None:
    facts = dataset_class(values["CORRUPTION.DATASET"])
    changed = [key for key, option in CORE.items() if values[key] != option.default]
    if not facts.drifts and (own := [key for key in changed if key.startswith("CCC.")]):
        raise UserError(f"{own[0]} is for CORRUPTION.DATASET ccc, ccc_folder or ccc_demo, and this is {facts.name}.")
    if facts.drifts and (reordering := [key for key in changed if key.startswith(_FIXED_BY_CCC)]):
        raise UserError(f"CCC is one continual stream, which the CCC keys and RNG_SEED fix. Remove {reordering[0]}.")
    if facts.drifts and values["CCC.PARTS"] * values["CORRUPTION.NUM_EX"] > MOST_DRIFTING_IMAGES:
        raise UserError(f"CCC.PARTS times CORRUPTION.NUM_EX may be {MOST_DRIFTING_IMAGES:,} at most.")


def _check_offline(values: dict[str, Any]) -> None:
    split = values["OFFLINE.SPLIT"]
    if len(split) != 3 or not math.isclose(sum(split), 100) or not (split[0] and split[2]):
        raise UserError(f"OFFLINE.SPLIT is [tuning, validation, evaluation] in percent, adding up to 100; not {split}.")
    if values["OFFLINE.STOP"] in ("accuracy", "loss") and not split[1]:
        raise UserError(f"OFFLINE.STOP {values['OFFLINE.STOP']} needs a validation share in OFFLINE.SPLIT.")
    if values["CORRUPTION.ROUNDS"] > 1 or values["MODEL.EPISODIC"]:
        raise UserError("SETTING offline takes OFFLINE.EPOCHS, and neither CORRUPTION.ROUNDS nor MODEL.EPISODIC.")


def check_together(values: dict[str, Any]) -> None:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", values["DEVICE"]):
        raise UserError(f"DEVICE must be auto, cpu, cuda, cuda:N or mps, not '{values['DEVICE']}'.")
    if values["MODEL.CKPT_PATH"] and not values["MODEL.ARCH"]:
        raise UserError("MODEL.CKPT_PATH goes with MODEL.ARCH. In MODEL.MEMBERS, give each member its CHECKPOINT.")
    _check_stream(values)
    _check_drift(values)
    is_open = values["OPEN_SET.CLASSES"] or values["OPEN_SET.DATA_DIR"]
    if values["OPEN_SET.CLASSES"] and values["OPEN_SET.DATA_DIR"]:
        raise UserError("Unknown images come from OPEN_SET.CLASSES or from OPEN_SET.DATA_DIR, and not from both.")
    if values["OPEN_SET.SHARE"] and not is_open:
        raise UserError("OPEN_SET.SHARE needs unknown images: set OPEN_SET.CLASSES or OPEN_SET.DATA_DIR.")
    if is_open and values["CORRUPTION.SUBSET"] == "balanced":
        raise UserError("CORRUPTION.SUBSET balanced would leave the unknown images out.")
    if values["SETTING"] == "offline" and (is_open or values["TEST.STREAM_SPEED"]):
        raise UserError("SETTING offline takes neither TEST.STREAM_SPEED nor OPEN_SET.")
    TASKS[dataset_class(values["CORRUPTION.DATASET"]).task].require_stream(values)
    if values["SETTING"] == "offline":
        _check_offline(values)


def check_method(method: type[Method], values: dict[str, Any]) -> None:
    name = values["MODEL.ADAPTATION"]
    TASKS[dataset_class(values["CORRUPTION.DATASET"]).task].require_method(method, name)
    method.check_config(values)
    if issubclass(method, EnsembleMethod) and values["MODEL.ADD_VIEWS"]:
        raise UserError(f"MODEL.ADD_VIEWS is for methods that run per member, and {name} does not.")
    if issubclass(method, EnsembleMethod) and values["OPTIM.VIT_LR"] and not method.vit_lr:
        raise UserError(f"{name} has one learning rate for all members, and no OPTIM.VIT_LR.")
