"""When the offline protocol stops, and which epoch's weights it hands back."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

LABELLED_RULES = ("accuracy", "loss")


class Evidence(NamedTuple):
    """All that a rule may know of an epoch. Nothing here comes from the evaluation split."""

    agreement: float  # on the tuning split, the share of samples on which all members agree
    evenness: float  # of the votes on the tuning split, over that of the unadapted members' votes
    member_accuracy: float = 0.0  # on the validation split, as is the loss
    member_loss: float = 0.0


def evidence(measured: dict[str, Any], with_labels: bool) -> Evidence:
    """From an epoch as a record holds it."""
    tuning = measured["tuning"]["diagnostics"]
    label_free = (tuning["agreement"] / 100, (tuning["evenness"] + 1e-12) / (tuning["source_evenness"] + 1e-12))
    if not with_labels:
        return Evidence(*label_free)
    validation = measured["validation"]["diagnostics"]
    return Evidence(*label_free, 100 - validation["mean_member_error"], validation["member_cross_entropy"])


class Decision(NamedTuple):
    keep: int  # the epoch whose weights stand; 0 is the source
    reason: str  # empty to go on


def _by_validation(history: Sequence[Evidence], keys: Mapping[str, Any]) -> Decision:
    rule, patience, tolerance = (keys[f"OFFLINE.{name}"] for name in ("STOP", "PATIENCE", "TOLERANCE"))
    accuracies = [epoch.member_accuracy for epoch in history]
    watched = accuracies if rule == "accuracy" else [-epoch.member_loss for epoch in history]
    worse = [value < max(watched[: epoch + 1]) - tolerance for epoch, value in enumerate(watched)]
    if worse[1:] == [True]:
        return Decision(0, f"the first epoch made the validation {rule} worse")
    degrading = len(worse) > patience and all(worse[-patience:])
    reason = f"the validation {rule} was worse for {patience} epochs" if degrading else ""
    return Decision(accuracies.index(max(accuracies)), reason)


def decide(history: Sequence[Evidence], keys: Mapping[str, Any]) -> Decision:
    """`history[0]` describes the members before adaptation. `keys` are the config's."""
    rule, last = keys["OFFLINE.STOP"], len(history) - 1
    if rule in LABELLED_RULES:
        return _by_validation(history, keys)
    if rule == "agreement" and history[-1].agreement >= keys["OFFLINE.AGREEMENT"]:
        return Decision(last, "the members agree")
    if rule == "collapse":
        keep = max((number for number, epoch in enumerate(history) if epoch.evenness >= 1), default=0)
        has_collapsed = history[-1].evenness < keys["OFFLINE.COLLAPSE"]
        return Decision(keep, "the predictions collapsed on a few classes" if has_collapsed else "")
    return Decision(last, "")


def best_epoch(epochs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """As IEL's tables have it, and as a record states it. No rule may know it."""
    best = min(epochs[1:] or epochs, key=lambda measured: measured["evaluation"]["error"])
    return {"epoch": best["epoch"], "error": best["evaluation"]["error"], "chosen_with": "evaluation labels"}
