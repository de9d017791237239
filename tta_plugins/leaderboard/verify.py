"""Checking a record against its predictions and its config."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from tta_plugins.errors import UserError
from tta_plugins.leaderboard.verify_config import Keys, check_config, check_stream, read_keys, require_equal
from tta_plugins.migrate.records import starts_unadapted
from tta_plugins.names import RULES
from tta_plugins.records import health, predictions
from tta_plugins.records.predictions import SCORES, Columns, confusion_scores, scores_of
from tta_plugins.records.record import Record
from tta_plugins.records.stopping import LABELLED_RULES, best_epoch, decide, evidence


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
    _require_derived(domain["name"], domain, {"best_epoch": best_epoch(epochs)}, "epochs")
    # On a GPU two passes over the same weights can differ by rounding, and so by an image or two.
    if abs(domain["error"] - epochs[keep]["evaluation"]["error"]) > max(0.2, 100 / domain["samples"]) + 1e-9:
        raise UserError(f"the error{where} is not that of its kept epoch")
    validation = epochs[0]["validation"]["samples"] if keys["OFFLINE.SPLIT"][1] else 0
    if keys["CORRUPTION.NUM_EX"] > 0:
        expected = round(keys["CORRUPTION.NUM_EX"] * keys["OFFLINE.SPLIT"][1] / 100)
        require_equal(f"the validation count{where}", validation, expected)
    require_equal(f"labels_used{where}", domain["labels_used"], validation if with_labels else 0)


MOST_PREDICTION_BYTES = 256 * 2**20
MOST_CLASSES = 1_000_000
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


def same(stated: Any, recomputed: Any) -> bool:
    if isinstance(stated, dict) and isinstance(recomputed, dict):
        return all(same(stated.get(name), value) for name, value in recomputed.items())
    if isinstance(stated, list) and isinstance(recomputed, list):
        return len(stated) == len(recomputed) and all(map(same, stated, recomputed))
    if isinstance(stated, int | float) and isinstance(recomputed, float):
        return math.isclose(stated, recomputed, abs_tol=1e-9)
    return bool(stated == recomputed)


def _require_derived(where: str, stated: dict[str, Any], derived: dict[str, Any], source: str) -> None:
    for name, value in derived.items():
        if not same(stated[name], value):
            raise UserError(f"{where}: '{name}' is {stated[name]}, but the {source} give {value}")


def _check_domain(stated: dict[str, Any], columns: Columns, combine: str) -> None:
    where = f"{stated['name']}, severity {stated['severity']}"
    if not len(columns["index"]) or len(np.unique(columns["index"])) != len(columns["index"]):
        raise UserError(f"{where}: the predictions hold no image, or one image twice")
    derived = predictions.errors(columns, combine) | {"diagnostics": predictions.member_diagnostics(columns, combine)}
    if "scores" in stated and "confidence" in columns:  # a score that a later release added is passed over
        scores = scores_of(columns, combine)
        derived["scores"] = {name: scores.get(name) for name in stated["scores"] if name in SCORES}
    if "health" in stated:
        derived["health"] = {"kappa": health.kappa(columns["members"].astype(np.int64))}
    _require_derived(where, stated, derived, "predictions")


def _check_matrices(record: Record, columns: Columns) -> list[str]:
    matrices, classes = columns["confusion"].astype(np.int64), len(record["class_names"])
    shape = (len(record["domains"]), len(RULES) + len(record["members"]), classes, classes)
    if matrices.shape != shape or matrices.min() < 0 or np.ptp(matrices.sum(3), axis=1).any():
        raise UserError("the confusion matrices are not those of these domains and members, on the same pixels")
    for number, domain in enumerate(record["domains"]):
        derived = confusion_scores(matrices[number], record["combine"])
        derived["samples"] = (columns["domain"] == number).sum()
        _require_derived(domain["name"], domain, derived, "matrices")
    return ["that the confusion matrices are of the data's masks"]


def _check_ensemble(columns: Columns) -> None:
    members = columns["members"]
    most_votes = np.max([(members == member[:, None]).sum(1) for member in members.T], axis=0)
    if ((members == columns["vote"][:, None]).sum(1) != most_votes).any():
        raise UserError("the votes do not follow from the members' predictions")
    for rule in RULES:
        if ((most_votes == members.shape[1]) & (columns[rule] != members[:, 0])).any():
            raise UserError(f"the prediction by {rule} contradicts members that are unanimous")


def _check_domains(record: Record, keys: Keys, columns: Columns) -> list[str]:
    if {values.shape[1] for values in columns.values() if values.ndim > 1} != {len(record["members"])}:
        raise UserError("the predictions and the record have different numbers of members")
    answers = [columns[name] for name in ("members", *RULES)]
    if not all(0 <= each.min(initial=0) <= each.max(initial=0) < MOST_CLASSES for each in answers):
        raise UserError(f"a prediction is not a class from 0 to {MOST_CLASSES - 1:,}")
    offline, has_source = record["setting"] == "offline", "source_members" in columns
    unadapted = columns | {name: columns[stored] for stored, name in predictions.OF_SOURCE.items() if has_source}
    order = np.argsort(columns["domain"], kind="stable")
    by_domain = np.split(order, np.searchsorted(columns["domain"][order], range(1, len(record["domains"]))))
    for domain, rows in zip(record["domains"], by_domain, strict=True):
        _check_domain(domain, predictions.select(columns, rows), record["combine"])
        if offline:
            source = predictions.errors(predictions.select(unadapted, rows), record["combine"]) if has_source else None
            check_offline_domain(domain, keys, source)
    _check_ensemble(columns)
    _check_ensemble(unadapted)
    used = sum(domain["labels_used"] for domain in record["domains"]) if offline else 0
    require_equal("labels_used", record["labels_used"], used)
    unchecked = []
    if offline:
        unchecked.append("the errors of epochs other than the kept one")
    if offline and not (has_source or starts_unadapted(keys)):
        unchecked.append("the source errors of offline runs that stored no source predictions")
    if keys["TEST.CLEAN_AFTER"]:
        unchecked.append("the clean errors of TEST.CLEAN_AFTER")
    return unchecked


def check_run(record: Record, config: bytes, predicted: bytes, data_dir: Path | None) -> list[str]:
    """Check all that can be derived, and return what cannot."""
    keys, columns = read_keys(config), predictions.from_bytes(predicted, MOST_PREDICTION_BYTES)
    if not np.isin(columns["domain"], range(len(record["domains"]))).all():
        raise UserError("the predictions cover a domain that the record leaves out")
    try:
        check_config(record, keys)
        segments = record["metric"] == "miou"
        unchecked = _check_matrices(record, columns) if segments else _check_domains(record, keys, columns)
        if ("skipped" in columns) != ("time_limit" in record):
            raise UserError("the predictions and the record disagree on whether there was a time limit")
        unchecked += check_stream(record, keys, columns, data_dir)
    except UserError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:  # a stranger's plain data
        raise UserError(f"the config or the record lacks a value, or has one of the wrong type: {error}") from error
    return [*unchecked, *_NEVER_CHECKED]
