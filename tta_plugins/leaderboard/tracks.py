"""The standard tracks, and what in a set of runs departs from one."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tta_plugins.data.ccc import CCC, LEVELS
from tta_plugins.data.dataset import Dataset
from tta_plugins.data.registry import DATASETS
from tta_plugins.names import GRADUAL
from tta_plugins.records.record import Record
from tta_plugins.tasks.registry import TASKS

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


class Track(NamedTuple):
    dataset: type[Dataset]
    setting: str
    seeds: Sequence[int] = (1, 2, 3, 4, 5)
    drift: Mapping[str, Any] = {}  # of CCC, as a record states it


TRACKS = {
    f"{dataset.name}-{name}": Track(dataset, setting)
    for dataset in DATASETS.values()
    if dataset.standard_batch and not dataset.drifts
    for name, setting in _SETTINGS.items()
    if _has(dataset, name)
}
TRACKS |= {
    f"ccc-{level}-{speed}": Track(CCC, "continual", (43, 44, 45), dict(level=level, speed=speed, parts=100, held_out=0))
    for level, speed in itertools.product(LEVELS, (1000, 2000, 5000))
}


def nearest_track(record: Record) -> str:
    """The track of the run's data set and setting, or failing that a continual one."""
    if drift := record["stream"]["design"].get("drift"):
        own = f"ccc-{drift['level']}-{drift['speed']}"
        return own if own in TRACKS else f"ccc-{drift['level']}-2000"
    dataset = record["dataset"] if f"{record['dataset']}-continual" in TRACKS else next(iter(DATASETS))
    names = {setting: name for name, setting in _SETTINGS.items()}
    own = f"{dataset}-{names.get(record['setting'])}"
    return own if own in TRACKS else f"{dataset}-continual"


def _conditions(record: Record, track: Track) -> dict[str, tuple[Any, Any]]:
    """What the run has, and what the track asks. The domains are read where possible, as `verify` checks those."""
    domains, design = record["domains"], record["stream"]["design"]
    dataset, setting, drift = track.dataset, track.setting, dict(design.get("drift", {}))
    order = list(dict.fromkeys(domain["name"] for domain in domains))
    ladders = {tuple(d["severity"] for d in domains if (d["name"], d["round"]) == (name, 1)) for name in order}
    severities = list(GRADUAL) if setting == "gradual" else [max(dataset.severities, default=0)]
    whole = setting == "correlated" or dataset.standard_count == -1
    counts = list(dataset.official_counts or [dataset.images]) if whole else [dataset.standard_count]
    return {
        "data set": (record["dataset"], dataset.name),
        "setting": (record["setting"], setting),
        "severity": ([severity for ladder in sorted(ladders) for severity in ladder], severities),
        "corruption order": ([] if drift else order, list(dataset.corruptions)),
        **{f"drift's {name}": (drift.get(name), wanted) for name, wanted in track.drift.items()},
        "imbalance": (design.get("imbalance", 1), 1),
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


def stream_departures(record: Record, track: str, instead: Mapping[str, Any] = {}) -> list[str]:
    """`instead` holds, by its name, any condition in which a published setting differs from the track."""
    conditions = _conditions(record, TRACKS[track]).items()
    pairs = {name: (found, instead.get(name, wanted)) for name, (found, wanted) in conditions}
    return [f"{name}: {_shown(own)}, not {_shown(wanted)}" for name, (own, wanted) in pairs.items() if own != wanted]


def departures(records: Sequence[Record], track: str) -> list[str]:
    """`records` are the seeds of one method."""
    lines = [line for record in records for line in stream_departures(record, track)]
    seeds = sorted(record["seed"] for record in records)
    if seeds != (wanted := list(TRACKS[track].seeds)):
        lines.append(f"seeds: {_shown(seeds)}, not {_shown(wanted)}")
    return list(dict.fromkeys(lines))
