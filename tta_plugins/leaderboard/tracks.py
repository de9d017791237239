"""The standard tracks, and what in a set of runs departs from one."""

from collections.abc import Sequence
from typing import Any

from tta_plugins.data.dataset import Dataset
from tta_plugins.data.registry import DATASETS
from tta_plugins.names import GRADUAL
from tta_plugins.records.record import Record
from tta_plugins.tasks.registry import TASKS

SEEDS = [1, 2, 3, 4, 5]
_SETTINGS = {
    "continual": "continual",
    "episodic": "reset_each_shift",
    "gradual": "gradual",
    "mixed": "mixed_domains",
    "correlated": "correlated",
}


def _has(dataset: type[Dataset], track: str) -> bool:
    if not TASKS[dataset.task].has_setting(_SETTINGS[track]):
        return False
    if track == "gradual":
        return bool(dataset.severities)
    return len(dataset.corruptions) > 1 or track not in ("episodic", "mixed")


TRACKS = {
    f"{dataset.name}-{name}": (dataset, setting)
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


def _conditions(record: Record, dataset: type[Dataset], setting: str) -> dict[str, tuple[Any, Any]]:
    """What the run has, and what the track asks. The domains are read where possible, as `verify` checks those."""
    domains, design = record["domains"], record["stream"]["design"]
    order = list(dict.fromkeys(domain["name"] for domain in domains))
    ladders = {tuple(d["severity"] for d in domains if (d["name"], d["round"]) == (name, 1)) for name in order}
    severities = list(GRADUAL) if setting == "gradual" else [max(dataset.severities, default=0)]
    whole = setting == "correlated" or dataset.standard_count == -1
    counts = list(dataset.official_counts or [dataset.images]) if whole else [dataset.standard_count]
    return {
        "data set": (record["dataset"], dataset.name),
        "setting": (record["setting"], setting),
        "severity": ([severity for ladder in sorted(ladders) for severity in ladder], severities),
        "corruption order": (order, list(dataset.corruptions)),
        "image count": (sorted({domain["samples"] for domain in domains}), counts),
        "image subset": (design.get("subset"), "first"),
        "images skipped": (design.get("offset", 0), 0),
        "batch size": (record["batch_size"], dataset.standard_batch),
        "rounds": (max(domain["round"] for domain in domains), dataset.standard_rounds),
        "Dirichlet delta": (design.get("dirichlet"), 0),
        "official images": (record["stream"]["official_data"], True),
        "target labels used": (record["labels_used"], 0),
        "tuned on the test stream": (record.get("tuning", {}).get("on_test_data", False), False),
        "stream speed": (record.get("time_limit", {}).get("speed", 0), 0),
        "unknown classes": ("open_set" in design, False),
    }


def _shown(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def stream_departures(record: Record, track: str) -> list[str]:
    conditions = _conditions(record, *TRACKS[track]).items()
    return [f"{name}: {_shown(found)}, not {_shown(wanted)}" for name, (found, wanted) in conditions if found != wanted]


def departures(records: Sequence[Record], track: str) -> list[str]:
    """`records` are the seeds of one method."""
    lines = [line for record in records for line in stream_departures(record, track)]
    seeds = sorted(record["seed"] for record in records)
    if seeds != SEEDS:
        lines.append(f"seeds: {_shown(seeds)}, not {_shown(SEEDS)}")
    return list(dict.fromkeys(lines))
