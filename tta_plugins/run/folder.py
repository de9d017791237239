"""A run's folder: one that already holds a run of the same config, or else a new one."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from tta_plugins.catalogue import run_name
from tta_plugins.config.config import Config
from tta_plugins.config.files import flatten
from tta_plugins.config.keys import CORE
from tta_plugins.migrate.configs import upgraded_config, used_a_removed_key, with_todays_defaults
from tta_plugins.records.record import CHECKPOINT, CONFIG
from tta_plugins.utils.files import fingerprint, safe_name, user_path

_WITHOUT_EFFECT = ("SAVE_DIR", "LOGGER", "DESC_LATEX", "TEST.NUM_WORKERS", "SPEED.CHUNK_SIZE")
_HASH_LENGTH = 8


def _deciding(config: Config) -> dict[str, Any]:
    return {key: value for key, value in config.values.items() if key not in _WITHOUT_EFFECT}


@lru_cache(4096)  # each run of a sweep is compared with the same folders
def _stored_keys(content: bytes) -> dict[str, Any]:
    """Read as plain data, since loading a config can import code. A damaged one is no config's."""
    try:
        return flatten(yaml.safe_load(content), CONFIG)
    except (yaml.YAMLError, ValueError, AttributeError):
        return {}


def _is_same(stored: dict[str, Any], config: Config) -> bool:
    """A key that was added since had its default then."""
    options = CORE | config.own_keys
    return all(stored.get(key, options[key].default) == value for key, value in _deciding(config).items())


def _holds(folder: Path, config: Config) -> bool:
    stored = _stored_keys((folder / CONFIG).read_bytes())
    upgraded = upgraded_config(stored)
    if (folder / CHECKPOINT).exists():  # the same command resumes it, under the method's new revision
        begun = {key: config[key] for key in config.own_keys} | upgraded  # which may have new keys
        return _is_same(begun, config) or _is_same(with_todays_defaults(begun), config)
    return _is_same(upgraded, config) and not used_a_removed_key(stored)


def run_folder(config: Config) -> Path:
    """A new folder's name ends in a hash of all keys. Those change between releases, so older runs are searched for."""
    dataset, name = safe_name(config["CORRUPTION.DATASET"]), safe_name(run_name(config.values))
    stem = f"{dataset}_{name}_{config['SETTING']}_seed{config['RNG_SEED']}"
    home = user_path(config["SAVE_DIR"])
    own = home / f"{stem}_{fingerprint(_deciding(config))[:_HASH_LENGTH]}"
    if (own / CONFIG).exists():
        return own
    others = sorted(path.parent for path in home.glob(f"{stem}_{'?' * _HASH_LENGTH}/{CONFIG}"))
    return next((folder for folder in others if _holds(folder, config)), own)
