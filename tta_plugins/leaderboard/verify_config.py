"""Checking a record against its config. That is read as plain data, as loading it could import code."""

from typing import Any

import yaml

from tta_plugins.catalogue import BUILT_IN, TITLES, run_name
from tta_plugins.config.files import flatten, require_within_limits
from tta_plugins.data.streams import time_limit
from tta_plugins.errors import UserError, explaining
from tta_plugins.names import OPTIM_FIELDS, SCHEDULE_KEYS
from tta_plugins.records import tuning
from tta_plugins.records.record import STATED_KEYS, Record, present_revision

Keys = dict[str, Any]  # a config's values by their dotted names
# Tables mark or tell apart rows by these, so no record may leave one out.
_ALWAYS_LISTED = (*SCHEDULE_KEYS, "MODEL.ADD_VIEWS")
_SHARED_SECTIONS = "MODEL CORRUPTION TEST SOURCE OPTIM OFFLINE CUDNN SPEED TUNED CLIP OPEN_SET CCC MASKS".split()  # noqa: SIM905


def require_equal(what: str, stated: Any, derived: Any, source: str = "the config") -> None:
    if stated != derived:
        raise UserError(f"{what} is {str(stated)[:200]} in the record and {str(derived)[:200]} by {source}")


def read_keys(content: bytes) -> Keys:
    with explaining("the config cannot be read", yaml.YAMLError, ValueError, AttributeError):
        require_within_limits(text := content.decode())
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise yaml.YAMLError("it uses YAML aliases, which no run writes")
        return flatten(yaml.safe_load(text), "config.yaml")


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
    entry = BUILT_IN.get(record["method"])
    must_have = bool(entry and entry.uses_source and entry.uses_source(keys))
    require_equal("used_source_data", record["used_source_data"], used or must_have)
    if "inputs" in record:
        require_equal("used_source_data", used, bool(record["inputs"].get("source images")), "its inputs")
    if record.get("used_source_labels") and not used:
        raise UserError("used_source_labels is true without used_source_data")


def _must_be_listed(record: Record, keys: Keys) -> list[str]:
    """A stored config holds the keys that all methods share, and those of its own method."""
    own = [key for key in keys if "." in key and key.partition(".")[0] not in _SHARED_SECTIONS]
    encoder = ["MODEL.ENCODER"] if "MODEL.ENCODER" in keys else []
    if record["method"] not in BUILT_IN:
        return [*_ALWAYS_LISTED, *encoder]
    optimizer = OPTIM_FIELDS if record["trained_parameters"] else ()
    return [*_ALWAYS_LISTED, *encoder, *own, *optimizer]


def check_config(record: Record, keys: Keys) -> None:
    stated = {key: record.get(name) for name, key in STATED_KEYS.items()} | record["hyperparameters"]
    for key in (*stated, *_must_be_listed(record, keys)):
        if key not in keys:
            raise UserError(f"the config lacks {key}")
        require_equal(key, stated.get(key), keys.get(key))
    require_equal("the precision", record["precision"], "bfloat16" if keys["MIXED_PRECISION"] else "float32")
    require_equal("the time limit", record.get("time_limit"), time_limit(keys))
    require_equal("the name", record["name"], run_name(keys))
    require_equal("the tuning", record.get("tuning"), tuning.of_keys(keys))
    _check_members(record, keys)
    _check_source_data(record, keys)
    if record["method"] in BUILT_IN:
        _check_built_in(record)


def _check_built_in(record: Record) -> None:
    name, passes = record["method"], record.get("passes", {})
    require_equal("the title", record["title"], TITLES.get(record["name"], record["name"]))
    newest = present_revision(record)
    for revision in (*record["earlier_revisions"], record["revision"]):
        if not 1 <= revision <= newest:
            raise UserError(f"{name} has no revision {revision} in this release of tta_plugins")
    learns = "OPTIM.LR" in record["hyperparameters"]
    trained = record["trained_parameters"]
    if trained < 0 or (learns != (trained > 0) and not BUILT_IN[name].may_train_nothing):
        raise UserError(f"trained_parameters is {record['trained_parameters']}, which {name} cannot have")
    forward, backward = passes.get("forward", 1), passes.get("backward", 0)
    if forward < 1 or not 0 <= backward <= forward * learns:
        raise UserError(f"passes is {passes}, which {name} cannot have")
