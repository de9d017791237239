"""Checking a record against its config, which is read as plain data: loading it could import the code it names."""

from collections.abc import Iterator
from typing import Any

import yaml

from tta_plugins.built_in import TITLES, WITHOUT_OPTIMIZER, run_name, use_of_source
from tta_plugins.errors import UserError, first_line
from tta_plugins.results import tuning
from tta_plugins.results.record import Record
from tta_plugins.utils.yaml_limits import require_within_limits

Keys = dict[str, Any]  # a config's values by their dotted names
_STATED = {
    "method": "MODEL.ADAPTATION",
    "dataset": "CORRUPTION.DATASET",
    "setting": "SETTING",
    "combine": "MODEL.COMBINE",
    "seed": "RNG_SEED",
    "batch_size": "TEST.BATCH_SIZE",
}
# Tables mark or tell apart rows by these, so no record may leave one out.
_ALWAYS_LISTED = (
    "OPTIM.STEPS",
    "MODEL.EPISODIC",
    "MODEL.RESET_AFTER_NUM_UPDATES",
    "TEST.WINDOW_LENGTH",
    "MODEL.ADD_VIEWS",
)
_OPTIMIZER = tuple(f"OPTIM.{name}" for name in ("METHOD", "LR", "BETA", "MOMENTUM", "DAMPENING", "NESTEROV", "WD"))
_SHARED_SECTIONS = (
    "MODEL",
    "CORRUPTION",
    "TEST",
    "SOURCE",
    "OPTIM",
    "OFFLINE",
    "CUDNN",
    "SPEED",
    "TUNED",
    "CLIP",
    "OPEN_SET",
)
_RETIRED = ("CLESP_PLUS.SWAP_VIEWS",)


def require_equal(what: str, stated: Any, derived: Any, source: str = "the config") -> None:
    if stated != derived:
        raise UserError(f"{what} is {str(stated)[:200]} in the record and {str(derived)[:200]} by {source}")


def _flat(mapping: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in mapping.items():
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(f"{prefix}{name}", value)]


def read_keys(content: bytes) -> Keys:
    try:
        require_within_limits(text := content.decode())
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise yaml.YAMLError("it uses YAML aliases, which no run writes")
        return dict(_flat(yaml.safe_load(text)))
    except (yaml.YAMLError, ValueError, AttributeError) as error:
        raise UserError(f"the config cannot be read: {first_line(error)}") from error


def _check_members(record: Record, keys: Keys) -> None:
    single = [{"ARCH": keys["MODEL.ARCH"], "CHECKPOINT": keys["MODEL.CKPT_PATH"]}]
    items = single if keys["MODEL.ARCH"] else keys["MODEL.MEMBERS"]
    require_equal("the number of members", len(record["members"]), len(items))
    for member, item in zip(record["members"], items, strict=True):
        fields = item if isinstance(item, dict) else {"ARCH": item}
        typed, parts = [part.strip() for part in fields["ARCH"].lower().split(":")], member["name"].lower().split(":")
        if typed != (parts if len(typed) > 1 else parts[1:2]):
            raise UserError(f"a member is {member['name']} in the record and {fields['ARCH']} by the config")
        # A `cifar:` member's own file may be the published one, as its checksum tells.
        own_weights = parts[0] in ("python", "demo") or (fields.get("CHECKPOINT") and parts[0] != "cifar")
        if member["published"] and own_weights:
            raise UserError(f"the weights of {member['name']} are published in the record and not by the config")


def _check_source_data(record: Record, keys: Keys) -> None:
    """A method that takes source images has their number among its hyperparameters."""
    used = "SOURCE.NUM_SAMPLES" in record["hyperparameters"]
    if known := use_of_source(keys):
        used, with_labels = known
        require_equal("used_source_labels", record.get("used_source_labels", False), with_labels)
    require_equal("used_source_data", record["used_source_data"], used)
    if "inputs" in record:
        require_equal("used_source_data", used, bool(record["inputs"].get("source images")), "its inputs")
    if record.get("used_source_labels") and not used:
        raise UserError("used_source_labels is true without used_source_data")


def _must_be_listed(keys: Keys) -> list[str]:
    """A stored config holds the keys that all methods share, and those of its own method."""
    own = [key for key in keys if key.partition(".")[0] not in _SHARED_SECTIONS and "." in key and key not in _RETIRED]
    if (name := keys["MODEL.ADAPTATION"]) not in TITLES:
        return list(_ALWAYS_LISTED)
    return [*_ALWAYS_LISTED, *own, *(() if name in WITHOUT_OPTIMIZER else _OPTIMIZER)]


def check_config(record: Record, keys: Keys) -> None:
    stated = {key: record[name] for name, key in _STATED.items()} | record["hyperparameters"]
    for key in (*stated, *_must_be_listed(keys)):
        if key not in keys:
            raise UserError(f"the config lacks {key}")
        require_equal(key, stated.get(key), keys.get(key))
    require_equal("the precision", record["precision"], "bfloat16" if keys["MIXED_PRECISION"] else "float32")
    speed = keys.get("TEST.STREAM_SPEED")
    limit = {"speed": speed, "cost": keys["TEST.STREAM_COST"]} if speed else None
    require_equal("the time limit", record.get("time_limit"), limit)
    require_equal("the name", record["name"], run_name(keys))
    require_equal("the tuning", record.get("tuning"), tuning.of_keys(keys))
    _check_members(record, keys)
    _check_source_data(record, keys)
