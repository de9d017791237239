"""Checking a record against its predictions and its config."""

from pathlib import Path
from typing import Any

import numpy as np

from tta_plugins.errors import UserError
from tta_plugins.leaderboard.verify_config import Keys, check_config, read_keys, require_equal
from tta_plugins.leaderboard.verify_stream import check_stream
from tta_plugins.metrics import scores
from tta_plugins.metrics.derived import require_derived
from tta_plugins.metrics.scores import Columns
from tta_plugins.migrate.records import starts_unadapted, upgraded_tuning_keys
from tta_plugins.records import predictions
from tta_plugins.records.record import Record
from tta_plugins.records.stopping import LABELLED_RULES, best_epoch, decide, evidence
from tta_plugins.tasks.registry import task_of_record


def check_offline_domain(domain: dict[str, Any], keys: Keys, source: dict[str, Any] | None) -> None:
    """`source` holds the errors of the unadapted members' predictions, where those are stored."""
    epochs, combine, where = domain["epochs"], keys["MODEL.COMBINE"], f" of {domain['name']}"
    if source is None and starts_unadapted(keys):
        source = epochs[0]["evaluation"]
    for name in ("errors", "member_errors") if source else ():
        require_equal(f"source_{name}{where}", domain[f"source_{name}"], (source or {})[name], "the predictions")
    require_equal(f"source_error{where}", domain["source_error"], domain["source_errors"][combine], "its source_errors")

    with_labels = keys["OFFLINE.STOP"] in LABELLED_RULES
    require_equal(f"the epochs{where}", [epoch["epoch"] for epoch in epochs], list(range(len(epochs))), "their count")
    keep, reason = decide([evidence(epoch, with_labels) for epoch in epochs], keys)
    if len(epochs) - 1 > keys["OFFLINE.EPOCHS"] or not (reason or len(epochs) - 1 == keys["OFFLINE.EPOCHS"]):
        raise UserError(f"the number of epochs{where} does not follow from the stopping rule")
    require_equal(f"kept_epoch{where}", domain["kept_epoch"], keep, "the stopping rule")
    require_derived(domain["name"], domain, {"best_epoch": best_epoch(epochs)}, "epochs")
    # On a GPU two passes over the same weights can differ by rounding, and so by an image or two.
    if abs(domain["error"] - epochs[keep]["evaluation"]["error"]) > max(0.2, 100 / domain["samples"]) + 1e-9:
        raise UserError(f"the error{where} is not that of its kept epoch")
    validation = epochs[0]["validation"]["samples"] if keys["OFFLINE.SPLIT"][1] else 0
    if keys["CORRUPTION.NUM_EX"] > 0:
        expected = round(keys["CORRUPTION.NUM_EX"] * keys["OFFLINE.SPLIT"][1] / 100)
        require_equal(f"the validation count{where}", validation, expected)
    require_equal(f"labels_used{where}", domain["labels_used"], validation if with_labels else 0)


CHECKED = (
    "every error and score, against the predictions",
    "the ensemble's predictions, against the members'",
    "the method, hyperparameters, members, corruptions, severities and image counts, against the config",
    "the order of the images, against the stream's fingerprint or seed",
    "the use of labels and source data, against the config",
    "the revision, passes and trained parameters, against the method",
)
_NEVER_CHECKED = (
    "that the predictions came from the named method and weights",
    "the pixels of the images",
    "that a possible revision or cost is the true one",
    "that no more tuning was done than the config states",
    "times, memory, and the diagnostics and label-free metrics that need logits, the class count or the source",
)


def _check_protocol(record: Record, keys: Keys, columns: Columns) -> list[str]:
    """Returns what cannot be checked."""
    unchecked = ["the clean errors of TEST.CLEAN_AFTER"] if keys["TEST.CLEAN_AFTER"] else []
    if record["setting"] != "offline":
        require_equal("labels_used", record["labels_used"], 0)
        return unchecked
    domains, unadapted = record["domains"], scores.of_source(columns)
    parts = scores.by_domain(unadapted, len(domains)) if unadapted else []
    for number, domain in enumerate(domains):
        check_offline_domain(domain, keys, scores.errors(parts[number], record["combine"]) if parts else None)
    require_equal("labels_used", record["labels_used"], sum(domain["labels_used"] for domain in domains))
    if not unadapted and not starts_unadapted(keys):
        unchecked.insert(0, "the source errors of offline runs that stored no source predictions")
    return ["the errors of epochs other than the kept one", *unchecked]


def check_run(record: Record, config: bytes, predicted: bytes, data_dir: Path | None) -> list[str]:
    """Check all that can be derived, and return what cannot."""
    keys, task = upgraded_tuning_keys(read_keys(config)), task_of_record(record)
    columns = predictions.from_bytes(predicted, task)
    if not np.isin(columns["domain"], range(len(record["domains"]))).all():
        raise UserError("the predictions cover a domain that the record leaves out")
    try:
        check_config(record, keys)
        unchecked = task.verify(record, columns) + _check_protocol(record, keys, columns)
        if ("skipped" in columns) != ("time_limit" in record):
            raise UserError("the predictions and the record disagree on whether there was a time limit")
        unchecked += check_stream(record, keys, columns, data_dir)
    except UserError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:  # a stranger's plain data
        raise UserError(f"the config or the record lacks a value, or has one of the wrong type: {error}") from error
    return [*unchecked, *_NEVER_CHECKED]
