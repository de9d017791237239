"""What a run is called, where it is stored, and which of its keys describe the method."""

import re
from pathlib import Path
from typing import Any

from tta_plugins.config.keys import OPTIM_FIELDS, method_keys
from tta_plugins.config.loading import Config
from tta_plugins.files import fingerprint, user_path
from tta_plugins.registry import argument_defaults

_WITHOUT_EFFECT = ("SAVE_DIR", "TEST.NUM_WORKERS")
_SCHEDULE = ("OPTIM.STEPS", "MODEL.EPISODIC", "MODEL.RESET_AFTER_NUM_UPDATES", "TEST.WINDOW_LENGTH")


def is_eta(config: Config) -> bool:
    return config.cfg.MODEL.ADAPTATION == "eata" and not config.cfg.EATA.FISHER_ALPHA


def run_name(config: Config) -> str:
    """The run's row in a table."""
    cfg = config.cfg
    if is_eta(config):
        return cfg.DESC or ("rdumb" if cfg.MODEL.RESET_AFTER_NUM_UPDATES else "eta")
    return cfg.DESC or cfg.MODEL.ADAPTATION


def run_folder(config: Config) -> Path:
    cfg = config.cfg
    digest = fingerprint({key: value for key, value in config.values.items() if key not in _WITHOUT_EFFECT})
    name = re.sub(r"\W+", "-", run_name(config), flags=re.ASCII).strip("-")[:40]
    return user_path(cfg.SAVE_DIR) / f"{cfg.CORRUPTION.DATASET}_{name}_{cfg.SETTING}_seed{cfg.RNG_SEED}_{digest[:8]}"


def hyperparameters(config: Config) -> dict[str, Any]:
    """Runs are seeds of one row only if these agree."""
    keys = [*method_keys(config.method), *_SCHEDULE, "MODEL.COMBINE", "MODEL.ADD_VIEWS", "MIXED_PRECISION"]
    keys += [key for key in config.values if key.startswith("OFFLINE.") and key != "OFFLINE.SPLIT"]
    if "optim" in argument_defaults(config.method):
        keys += OPTIM_FIELDS
    if config.method.needs_source(config.method_arguments()):
        keys.append("SOURCE.NUM_SAMPLES")
    return {key: config.values[key] for key in keys}
