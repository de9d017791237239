"""A run in the format of RobustBench's leaderboard: its model JSON and its per-corruption CSV."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from tta_plugins.data.registry import facts_of
from tta_plugins.errors import UserError
from tta_plugins.names import CLEAN, CORRUPTIONS
from tta_plugins.records.record import Record, caveat
from tta_plugins.utils.files import write_csv, write_json

Accuracies = dict[tuple[str, int], float]  # fractions, by corruption and severity
CELLS = [(name, severity) for name in CORRUPTIONS for severity in range(1, 6)]


def mean_corruption_error(accuracies: Accuracies, alexnet_errors: Sequence[float]) -> float:
    errors = [1 - fmean(accuracies[name, severity] for severity in range(1, 6)) for name in CORRUPTIONS]
    return 100 * fmean(error / unit for error, unit in zip(errors, alexnet_errors, strict=True))


def _accuracies(record: Record) -> Accuracies:
    domains, needed = record["domains"], [*CELLS, (CLEAN, 0)]
    dataset = facts_of(record["dataset"])
    if not (dataset.family and dataset.severities) or record["setting"] == "offline":
        raise UserError("RobustBench's format is for online runs on CIFAR-10-C, CIFAR-100-C and ImageNet-C.")
    if "time_limit" in record or "open_set" in record["stream"]["design"]:
        raise UserError("RobustBench's format has no place for a time limit or for unknown classes.")
    accuracies = {(domain["name"], domain["severity"]): 1 - domain["error"] / 100 for domain in domains}
    missing = [f"{name}{severity or ''}" for name, severity in needed if (name, severity) not in accuracies]
    if missing or len(accuracies) < len(domains):
        fault = f"lacks {len(missing)} of them, such as {missing[0]}" if missing else "visits some twice"
        raise UserError(f"RobustBench needs 15 corruptions at 5 severities and the clean set; the run {fault}.")
    images = dataset.images if dataset.standard_count == -1 else dataset.standard_count
    design = record["stream"]["design"]
    if {domain["samples"] for domain in domains} != {images} or design.get("subset") != "first" or design.get("offset"):
        raise UserError(f"RobustBench's figures need the first {images:,} images of each domain.")
    return accuracies


def model_info(record: Record, credits: dict[str, str]) -> dict[str, Any]:
    accuracies, dataset = _accuracies(record), facts_of(record["dataset"])
    overall = f"{100 * fmean(accuracies[cell] for cell in CELLS):.2f}"
    passes = record.get("passes", {}).get("forward")
    info = {
        "link": credits["link"],
        "name": credits["paper"],
        "authors": credits["authors"],
        "additional_data": False,
        "number_forward_passes": None if passes is None else math.ceil(passes * len(record["members"])),
        "dataset": dataset.family,
        "venue": credits["venue"] or "N/A",
        "architecture": " + ".join(member["name"] for member in record["members"]),
        "eps": None,
        "clean_acc": f"{100 * accuracies[CLEAN, 0]:.2f}",
        "reported": overall,
        "corruptions_acc": overall,
        "footnote": f"Test-time adaptation: {record['name']}, {record['setting']}. {caveat(record)}".strip(),
    }
    if dataset.alexnet_errors:
        info["corruptions_mce"] = f"{mean_corruption_error(accuracies, dataset.alexnet_errors):.2f}"
    return info


def export(record: Record, credits: dict[str, str], root: Path) -> Path:
    """Write into `<root>/<dataset>/corruptions`, as in RobustBench's `model_info`."""
    info, accuracies = model_info(record, credits), _accuracies(record)
    name = re.sub(r"\W+", "_", record["name"], flags=re.ASCII).strip("_") or "model"
    folder = root / info["dataset"] / "corruptions"
    paths = folder / f"{name}.json", folder / "unaggregated_results.csv"
    for path in paths:
        if path.exists():
            raise UserError(f"{path} exists already. Choose another folder for --robustbench.")
    headers = [["", *line] for line in zip(*CELLS, strict=True)]
    write_json(paths[0], info)
    write_csv(paths[1], [*headers, [name, *(round(accuracies[cell], 6) for cell in CELLS)]], lineterminator="\n")
    return folder
