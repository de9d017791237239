"""What a run is called, where it is stored, and which of its keys describe the method."""

import re
from pathlib import Path
from typing import Any

from tta_plugins.built_in import run_name
from tta_plugins.compat.configs import FIRST_KEYS, earlier_naming_keys, holds_run_at
from tta_plugins.config.keys import CORE, OPTIM_FIELDS, method_keys, published_vit_lr
from tta_plugins.config.loading import Config
from tta_plugins.methods.parts.construction import argument_defaults
from tta_plugins.utils.files import fingerprint, user_path

_WITHOUT_EFFECT = ("SAVE_DIR", "TEST.NUM_WORKERS", "SPEED.CHUNK_SIZE")
_SCHEDULE = ("OPTIM.STEPS", "MODEL.EPISODIC", "MODEL.RESET_AFTER_NUM_UPDATES", "TEST.WINDOW_LENGTH")


def _folder(config: Config, named: dict[str, Any]) -> Path:
    cfg = config.cfg
    dataset, name = (
        re.sub(r"\W+", "-", text, flags=re.ASCII).strip("-")[:40]
        for text in (cfg.CORRUPTION.DATASET, run_name(config.values))
    )
    return user_path(cfg.SAVE_DIR) / f"{dataset}_{name}_{cfg.SETTING}_seed{cfg.RNG_SEED}_{fingerprint(named)[:8]}"


def run_folder(config: Config) -> Path:
    """A key counts only where it departs from its default, so that adding one renames no run."""
    values, own = config.values, method_keys(config.method)
    defaults = {name: key.default for name, key in (CORE | own).items()}
    defaults["OPTIM.VIT_LR"] = published_vit_lr(config.method, values)
    named = {
        key: value
        for key, value in values.items()
        if key not in _WITHOUT_EFFECT and (key in FIRST_KEYS or value != defaults[key])
    }
    earlier = (_folder(config, keys) for keys in earlier_naming_keys(named, values, own))
    return next((folder for folder in earlier if holds_run_at(folder, values["OPTIM.VIT_LR"])), _folder(config, named))


def hyperparameters(config: Config, has_transformer: bool = True) -> dict[str, Any]:
    """Runs are seeds of one row only if these agree."""
    in_effect = [name for name, key in method_keys(config.method).items() if not key.option.retired]
    keys = [*in_effect, *_SCHEDULE, "MODEL.COMBINE", "MODEL.ADD_VIEWS", "MIXED_PRECISION"]
    keys += [key for key in config.values if key.startswith("OFFLINE.") and key != "OFFLINE.SPLIT"]
    if "optim" in argument_defaults(config.method):
        keys += OPTIM_FIELDS
        if config.cfg.OPTIM.VIT_LR and has_transformer:
            keys.append("OPTIM.VIT_LR")
    if config.method.needs_source(config.method_arguments()):
        keys.append("SOURCE.NUM_SAMPLES")
    return {key: config.values[key] for key in keys}
