"""The standard tracks, and what in a set of runs departs from one."""

from collections.abc import Sequence
from typing import Any

from tta_plugins.data.dataset import Dataset
from tta_plugins.data.registry import DATASETS
from tta_plugins.names import GRADUAL
from tta_plugins.records.record import Record

SEEDS = [1, 2, 3, 4, 5]
_SETTINGS = {
    "continual": "continual",
    "episodic": "reset_each_shift",
    "gradual": "gradual",
    "mixed": "mixed_domains",
    "correlated": "correlated",
}


def _track(dataset: type[Dataset], setting: str) -> dict[str, Any]:
    whole = setting == "correlated" or dataset.standard_count == -1
    return {
        "data set": dataset.name,
        "setting": setting,
        "severity": list(GRADUAL) if setting == "gradual" else [max(dataset.severities, default=0)],
        "corruption order": list(dataset.corruptions),
        "image count": list(dataset.official_counts or [dataset.images]) if whole else [dataset.standard_count],
        "image subset": "first",
        "images skipped": 0,
        "batch size": dataset.standard_batch,
        "rounds": dataset.standard_rounds,
        "Dirichlet delta": 0,
        "official images": True,
        "target labels used": 0,
        "tuned on the test stream": False,
        "stream speed": 0,
        "unknown classes": False,
    }


def _has(dataset: type[Dataset], track: str) -> bool:
    if track == "correlated":
        return not dataset.segments
    if track == "gradual":
        return bool(dataset.severities)
    return len(dataset.corruptions) > 1 or track not in ("episodic", "mixed")


TRACKS = {
    f"{dataset.name}-{name}": _track(dataset, setting)
    for dataset in DATASETS.values()
    if dataset.standard_batch
    for name, setting in _SETTINGS.items()
    if _has(dataset, name)
}


def nearest_track(record: Record) -> str:
    """The track of the run's data set and setting, or failing that a continual one."""
    dataset = record["dataset"] if f"{record['dataset']}-continual" in TRACKS else next(iter(DATASETS))
    names = {setting: name for name, setting in _SETTINGS.items()}
    own = f"{dataset}-{names.get(record['setting'])}"
    return own if own in TRACKS else f"{dataset}-continual"


def _as_run(record: Record) -> dict[str, Any]:
    """Read from the domains where possible, since those are checked against the predictions."""
    domains, design = record["domains"], record["stream"]["design"]
    order = list(dict.fromkeys(domain["name"] for domain in domains))
    ladders = {tuple(d["severity"] for d in domains if (d["name"], d["round"]) == (name, 1)) for name in order}
    return {
        "data set": record["dataset"],
        "setting": record["setting"],
        "severity": [severity for ladder in sorted(ladders) for severity in ladder],
        "corruption order": order,
        "image count": sorted({domain["samples"] for domain in domains}),
        "image subset": design.get("subset"),
        "images skipped": design.get("offset", 0),
        "batch size": record["batch_size"],
        "rounds": max(domain["round"] for domain in domains),
        "Dirichlet delta": design.get("dirichlet"),
        "official images": record["stream"]["official_data"],
        "target labels used": record["labels_used"],
        "tuned on the test stream": record.get("tuning", {}).get("on_test_data", False),
        "stream speed": record.get("time_limit", {}).get("speed", 0),
        "unknown classes": "open_set" in design,
    }


def _shown(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def _differing(found: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    return [
        f"{key}: {_shown(value)}, not {_shown(wanted[key])}" for key, value in found.items() if value != wanted[key]
    ]


def stream_departures(record: Record, track: str) -> list[str]:
    return _differing(_as_run(record), TRACKS[track])


def departures(records: Sequence[Record], track: str) -> list[str]:
    """`records` are the seeds of one method."""
    lines = [line for record in records for line in stream_departures(record, track)]
    seeds = _differing({"seeds": sorted(record["seed"] for record in records)}, {"seeds": SEEDS})
    return list(dict.fromkeys(lines + seeds))
