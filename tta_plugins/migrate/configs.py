"""The `config.yaml` that a run of an earlier release stored. Nothing here imports torch."""

from collections.abc import Mapping
from typing import Any

# Every release has written all of these, and nobody types them all.
_OF_EVERY_STORED = {"PEER", "DETERMINISM", "CUDNN.BENCHMARK", "SPEED.KEEP_MEMORY", "SPEED.CHANNELS_LAST"}
# Keys that no longer exist, each with the default that it had.
_REMOVED: dict[str, Any] = {"SPEED.CUDA_GRAPH": False, "CLESP_PLUS.SWAP_VIEWS": True, "CLESP_PLUS.BALANCE": True}
# Keys whose default has changed: the earlier default, and today's.
_EARLIER_DEFAULTS: dict[str, tuple[Any, Any]] = {
    "CLESP.LOSS_SCALE": (5e-11, 1e-10),
    "CLESP.GUARD": (0.95, 0.99),
    "CLESP_PLUS.FLIP": (True, False),
}


def upgraded_config(keys: Mapping[str, Any]) -> dict[str, Any]:
    """A file that someone wrote stays as it is."""
    if not keys.keys() >= _OF_EVERY_STORED:
        return dict(keys)
    added: dict[str, Any] = {"OPTIM.VIT_LR": 0.0}
    if str(keys.get("MODEL.ADD_VIEWS")).lower() == "true":  # the views mirrored before there was a key for it
        added["CLESP_PLUS.FLIP"] = True
    return added | {key: value for key, value in keys.items() if key not in _REMOVED}


def used_a_removed_key(keys: Mapping[str, Any]) -> bool:
    """Then no config of today gives that run."""
    return any(keys.get(key, default) != default for key, default in _REMOVED.items())


def with_todays_defaults(keys: Mapping[str, Any]) -> dict[str, Any]:
    """What the command that began a run under the earlier defaults means today."""
    return dict(keys) | {key: now for key, (then, now) in _EARLIER_DEFAULTS.items() if keys.get(key) == then}
