"""Records and submissions of earlier releases. Nothing here imports torch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tta_plugins.catalogue import TITLES

# Forward passes under the default settings, for the first release's records, which have no `passes`.
_PASSES = dict.fromkeys(("source", "norm", "tent", "eata", "rpl", "pl", "clesp"), 1)
_PASSES |= {"clesp_plus": 4, "cotta": 34, "sar": 2, "roid": 2, "deyo": 2, "rotta": 3, "memo": 33}


def upgraded_record(record: dict[str, Any]) -> dict[str, Any]:
    """Fields that cannot be made up stay absent: `inputs` and a domain's `health`."""
    name, passes = str(record.get("name")), _PASSES.get(str(record.get("method")))
    added = {"revision": 1, "earlier_revisions": [], "metric": "error", "title": TITLES.get(name, name)}
    return added | ({"passes": {"forward": passes}} if passes else {}) | record


def upgrade_domains(record: dict[str, Any]) -> None:
    """Of a record whose types have been checked."""
    for domain in record["domains"]:
        if isinstance(ece := domain["diagnostics"].get("calibration_error"), int | float):
            domain.setdefault("scores", {"ece": ece})
        if "OFFLINE.COLLAPSE" in record["hyperparameters"]:
            upgrade_epochs(domain.get("epochs", []), record["hyperparameters"]["OFFLINE.COLLAPSE"])


def upgrade_epochs(epochs: Sequence[dict[str, Any]], collapse: float) -> None:
    """The `collapse` rule had an absolute threshold. With this reference, today's rule decides as that did."""
    for found in (epoch["tuning"]["diagnostics"] for epoch in epochs):
        found.setdefault("source_evenness", found["evenness"] if found["evenness"] >= collapse else 1.0)


def upgraded_entry(entry: dict[str, Any], note: Any) -> dict[str, Any]:
    """The first release's manifests have no note on the seeds, and no tuning."""
    return {"note": note, "tuning": ""} | entry


def starts_unadapted(keys: Mapping[str, Any]) -> bool:
    """The first release's offline runs lack the source's predictions. These have its errors at epoch 0 instead."""
    same_pass = not keys["MIXED_PRECISION"] and not keys["MODEL.ADD_VIEWS"]
    return same_pass and (keys["MODEL.ADAPTATION"] == "source" or keys.get("CLESP.BN") == "frozen")


def upgraded_tuning_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The second release took `contrast_3` for other data than `contrast_5`. Its stored configs lack a later key."""
    return {"TUNED.TELLS_SEVERITIES_APART": "TUNED.READ_TEST_IMAGES" not in keys} | dict(keys)


def table_by_entry(entries: Sequence[Mapping[str, Any]], escape: Callable[[str], str]) -> bytes:
    """A submission's `table.md`, from when it had a table for each entry."""
    blocks = []
    for entry in entries:
        blocks += [f"#### {entry['track']}", entry["row"]]
        blocks += [escape(entry[name]) for name in ("note", "tuning") if entry.get(name)]
        if entry["departures"]:
            blocks.append(f"Departs from the track. {escape('; '.join(entry['departures']))}.")
    return ("\n\n".join(blocks) + "\n").encode()
