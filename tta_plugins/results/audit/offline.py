"""Checking an offline run's record: its source errors, its epochs, its stopping and the labels that it used."""

from typing import Any

from tta_plugins.compat.records import starts_unadapted, upgrade_epochs
from tta_plugins.errors import UserError
from tta_plugins.protocols.stopping import LABELLED_RULES, Rule, decide, evidence
from tta_plugins.results.audit.config import Keys, require_equal


def check_offline_domain(domain: dict[str, Any], keys: Keys, source: dict[str, Any] | None) -> None:
    """`source` holds the errors of the unadapted members' predictions, where those are stored."""
    epochs, combine, where = domain["epochs"], keys["MODEL.COMBINE"], f" of {domain['name']}"
    if source is None and starts_unadapted(keys):
        source = epochs[0]["evaluation"]
    for name in ("errors", "member_errors") if source else ():
        require_equal(f"source_{name}{where}", domain[f"source_{name}"], (source or {})[name], "the predictions")
    require_equal(f"source_error{where}", domain["source_error"], domain["source_errors"][combine], "its source_errors")

    rule = Rule.from_keys(keys)
    upgrade_epochs(epochs, rule.collapse)
    with_labels = rule.name in LABELLED_RULES
    require_equal(f"the epochs{where}", [epoch["epoch"] for epoch in epochs], list(range(len(epochs))), "their count")
    keep, reason = decide([evidence(epoch, with_labels) for epoch in epochs], rule)
    if len(epochs) - 1 > keys["OFFLINE.EPOCHS"] or not (reason or len(epochs) - 1 == keys["OFFLINE.EPOCHS"]):
        raise UserError(f"the number of epochs{where} does not follow from the stopping rule")
    require_equal(f"kept_epoch{where}", domain["kept_epoch"], keep, "the stopping rule")
    best = min(epochs[1:] or epochs, key=lambda epoch: epoch["evaluation"]["error"])
    stated_best = [domain["best_epoch"][name] for name in ("epoch", "error")]
    require_equal(f"best_epoch{where}", stated_best, [best["epoch"], best["evaluation"]["error"]], "the epochs")
    # On a GPU two passes over the same weights can differ by rounding, and so by an image or two.
    if abs(domain["error"] - epochs[keep]["evaluation"]["error"]) > max(0.2, 100 / domain["samples"]) + 1e-9:
        raise UserError(f"the error{where} is not that of its kept epoch")
    validation = epochs[0]["validation"]["samples"] if keys["OFFLINE.SPLIT"][1] else 0
    if keys["CORRUPTION.NUM_EX"] > 0:
        require_equal(
            f"the validation count{where}",
            validation,
            round(keys["CORRUPTION.NUM_EX"] * keys["OFFLINE.SPLIT"][1] / 100),
        )
    require_equal(f"labels_used{where}", domain["labels_used"], validation if with_labels else 0)
