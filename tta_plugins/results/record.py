"""A run's `results.json`. docs/records.md describes the format."""

import json
import math
from pathlib import Path
from typing import Any

import msgspec

from tta_plugins.built_in import revision_of_run
from tta_plugins.catalogue import REVISIONS
from tta_plugins.compat.records import upgraded_record
from tta_plugins.data.registry import facts_of
from tta_plugins.errors import UserError, first_line
from tta_plugins.protocols.predictions import mean_error
from tta_plugins.results import schema
from tta_plugins.utils.files import fingerprint

FORMAT = 1
RESULTS, PREDICTIONS, CONFIG, LOG, LOCK = "results.json", "predictions.npz", "config.yaml", "log.txt", ".lock"
REPLACED = ".replaced"  # and a number, after the name of a folder whose run was forced to run again
Record = dict[str, Any]


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"it holds {text}")
    return number


def parse(content: bytes, origin: str) -> Record:
    try:
        record = json.loads(content, parse_constant=_finite, parse_float=_finite)
        if msgspec.convert(record, schema.Format).format > FORMAT:
            raise ValueError(f"its format {record['format']} needs a newer release of tta_plugins")
        record = upgraded_record(record)
        msgspec.convert(record, schema.Record)
        if record["setting"] == "offline":
            msgspec.convert(record["domains"], list[schema.OfflineDomain])
        if any(record["combine"] not in domain["errors"] for domain in record["domains"]):
            raise ValueError("it has no errors under its own `combine`")
        if any(len(domain["member_errors"]) != len(record["members"]) for domain in record["domains"]):
            raise ValueError("its member errors do not match its members")
        figures = [[d["error"], *d["errors"].values(), *d["member_errors"]] for d in record["domains"]]
        if any(errors.count(None) not in (0, len(errors)) for errors in figures):
            raise ValueError("a domain has some of its errors and not others")
        mean, stated = mean_error([domain["error"] for domain in record["domains"]]), record["mean_error"]
        if (mean is None) != (stated is None) or abs((mean or 0) - (stated or 0)) > 1e-6:
            raise ValueError(f"mean_error is {stated}, but its domains give {mean}")
    except (ValueError, msgspec.ValidationError, RecursionError, OverflowError) as error:
        raise UserError(f"{origin} is damaged: {first_line(error)}") from error
    return record


def read(path: Path) -> Record:
    return parse(path.read_bytes(), str(path))


def seal(record: Record) -> str:
    """A checksum of what `verify` can derive from nothing else. It shows an edit, and cannot stop a forgery."""
    stated = [record.get(name) for name in ("revision", "earlier_revisions", "passes", "trained_parameters")]
    return fingerprint(
        stated, [member["parameters"] for member in record["members"]], sorted(record["hyperparameters"])
    )


def revision_label(record: Record) -> str:
    revisions = [*record["earlier_revisions"], record["revision"]]
    return f"revision{'s' if len(revisions) > 1 else ''} {' and '.join(map(str, revisions))}"


def title(record: Record) -> str:
    """The run's name, with its revision unless that is the method's present one."""
    present = revision_of_run(REVISIONS.get(record["method"], 1), record["hyperparameters"])
    outdated = record["earlier_revisions"] or record["revision"] < present
    return f"{record['name']} ({revision_label(record)})" if outdated else record["name"]


def method_notes(record: Record) -> list[str]:
    """What a reader of its error should know of the run."""
    notes = []
    if all(domain.get("steps") == 0 for domain in record["domains"]):
        notes.append("It never took a step, so it learned nothing.")
    if record["hyperparameters"].get("CLESP.BN") == "frozen":
        notes.append(
            "As in its paper, it keeps BatchNorm's stored statistics. Most of the baselines' gain is from new ones."
        )
    return notes


def caveat(record: Record) -> str:
    """Why the run's figures cannot stand beside published ones, if so."""
    dataset = facts_of(record["dataset"])
    if not dataset.published:
        return dataset.caveat
    doubts = [] if record["stream"]["official_data"] else [f"the images are not the official {dataset.title}"]
    if not all(member["published"] for member in record["members"]):
        doubts.append("the weights are not the published ones")
    return f"Stand-in figures: {' and '.join(doubts)}." if doubts else ""
