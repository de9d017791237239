"""Checking a record against its predictions and its config."""

import math
from typing import Any

import numpy as np
import yaml

from tta_plugins.errors import UserError, first_line
from tta_plugins.results import predictions
from tta_plugins.results.predictions import Columns
from tta_plugins.results.record import Record

MOST_PREDICTION_BYTES = 256 * 2**20
_CONFIG_KEYS = {
    "method": "MODEL.ADAPTATION",
    "dataset": "CORRUPTION.DATASET",
    "setting": "SETTING",
    "combine": "MODEL.COMBINE",
    "seed": "RNG_SEED",
    "batch_size": "TEST.BATCH_SIZE",
}


def same(stated: Any, recomputed: Any) -> bool:
    if isinstance(stated, dict) and isinstance(recomputed, dict):
        return all(same(stated.get(name), value) for name, value in recomputed.items())
    if isinstance(stated, list) and isinstance(recomputed, list):
        return len(stated) == len(recomputed) and all(map(same, stated, recomputed))
    if isinstance(stated, int | float) and isinstance(recomputed, float):
        return math.isclose(stated, recomputed, abs_tol=1e-9)
    return bool(stated == recomputed)


def _check_domain(stated: dict[str, Any], columns: Columns, combine: str) -> None:
    where = f"{stated['name']}, severity {stated['severity']}"
    if not len(columns["index"]) or len(np.unique(columns["index"])) != len(columns["index"]):
        raise UserError(f"{where}: the predictions hold no image, or one image twice")
    for name, value in predictions.errors(columns, combine).items():
        if not same(stated[name], value):
            raise UserError(f"{where}: '{name}' is {stated[name]}, but the predictions give {value}")
    members = columns["members"]
    most_votes = np.max([(members == member[:, None]).sum(1) for member in members.T], axis=0)
    if ((members == columns["vote"][:, None]).sum(1) != most_votes).any():
        raise UserError(f"{where}: the votes do not follow from the members' predictions")


def check_predictions(record: Record, content: bytes) -> Columns:
    columns = predictions.from_bytes(content, MOST_PREDICTION_BYTES)
    if not np.isin(columns["domain"], range(len(record["domains"]))).all():
        raise UserError("the predictions cover a domain that the record leaves out")
    if columns["members"].shape[1] != len(record["members"]):
        raise UserError("the predictions and the record have different numbers of members")
    for number, domain in enumerate(record["domains"]):
        _check_domain(domain, predictions.select(columns, columns["domain"] == number), record["combine"])
    return columns


def check_config(record: Record, content: bytes) -> dict[str, Any]:
    """Reads the config as plain data, since loading it could import the code that it names."""
    stated = {key: record[name] for name, key in _CONFIG_KEYS.items()} | record["hyperparameters"]
    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(content)):
            raise yaml.YAMLError("it uses YAML aliases, which can expand without bound")
        config = yaml.safe_load(content)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"the config cannot be read: {first_line(error)}") from error
    for key, value in stated.items():
        found = config
        for part in key.split("."):
            found = found.get(part) if isinstance(found, dict) else None
        if found != value:
            raise UserError(f"{key} is {value} in the record and {found} in the config")
    return config
