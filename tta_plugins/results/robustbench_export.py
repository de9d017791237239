"""A run in the format of RobustBench's leaderboard: its model JSON and its per-corruption CSV."""

import csv
import io
import re
from pathlib import Path
from statistics import fmean
from typing import Any

from tta_plugins.catalogue import CLEAN, CORRUPTIONS, DATASETS, LISTED_IMAGENET
from tta_plugins.errors import UserError
from tta_plugins.files import write_json, write_text
from tta_plugins.results.record import Record, caveat

Accuracies = dict[tuple[str, int], float]  # fractions, by corruption and severity
CELLS = [(name, severity) for name in CORRUPTIONS for severity in range(1, 6)]
_IMAGES = {"cifar10c": 10_000, "cifar100c": 10_000, "imagenetc": LISTED_IMAGENET}
# AlexNet's mean errors on RobustBench's 5,000 images, in the order of CORRUPTIONS. They are the unit of mCE.
_ALEXNET = (
    0.88160, 0.88832, 0.91724, 0.82204, 0.83080, 0.78724, 0.79572, 0.86800,
    0.83148, 0.82364, 0.55848, 0.85432, 0.64804, 0.71856, 0.60680,
)  # fmt: skip
_FORWARD_PASSES = {"clesp_plus": 4, "cotta": 34, "sar": 2, "roid": 2, "deyo": 2, "rotta": 3, "memo": 33}


def corruption_accuracy(accuracies: Accuracies) -> float:
    return 100 * fmean(accuracies[cell] for cell in CELLS)


def mean_corruption_error(accuracies: Accuracies) -> float:
    errors = [1 - fmean(accuracies[name, severity] for severity in range(1, 6)) for name in CORRUPTIONS]
    return 100 * fmean(error / unit for error, unit in zip(errors, _ALEXNET, strict=True))


def _accuracies(record: Record) -> Accuracies:
    domains, needed = record["domains"], [*CELLS, (CLEAN, 0)]
    if record["dataset"] not in _IMAGES or record["setting"] == "offline":
        raise UserError("RobustBench's format is for online runs on CIFAR-10-C, CIFAR-100-C and ImageNet-C.")
    accuracies = {(domain["name"], domain["severity"]): 1 - domain["error"] / 100 for domain in domains}
    missing = [f"{name}{severity or ''}" for name, severity in needed if (name, severity) not in accuracies]
    if missing or len(accuracies) < len(domains):
        fault = f"lacks {len(missing)} of them, such as {missing[0]}" if missing else "visits some twice"
        raise UserError(
            f"RobustBench's figures need 15 corruptions at 5 severities and the clean set; the run {fault}."
        )
    images = _IMAGES[record["dataset"]]
    if {domain["samples"] for domain in domains} != {images} or record["stream"]["design"].get("subset") != "first":
        raise UserError(f"RobustBench's figures need the first {images:,} images of each domain.")
    return accuracies


def model_info(record: Record, credits: dict[str, str]) -> dict[str, Any]:
    accuracies = _accuracies(record)
    overall = f"{corruption_accuracy(accuracies):.2f}"
    info = {
        "link": credits["link"],
        "name": credits["paper"],
        "authors": credits["authors"],
        "additional_data": False,
        "number_forward_passes": _FORWARD_PASSES.get(record["method"], 1) * len(record["members"]),
        "dataset": DATASETS[record["dataset"]].family,
        "venue": credits["venue"] or "N/A",
        "architecture": " + ".join(member["name"] for member in record["members"]),
        "eps": None,
        "clean_acc": f"{100 * accuracies[CLEAN, 0]:.2f}",
        "reported": overall,
        "corruptions_acc": overall,
        "footnote": f"Test-time adaptation: {record['name']}, {record['setting']}. {caveat(record)}".strip(),
    }
    if record["dataset"] == "imagenetc":
        info["corruptions_mce"] = f"{mean_corruption_error(accuracies):.2f}"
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
    text = io.StringIO()
    headers = [["", *line] for line in zip(*CELLS, strict=True)]
    csv.writer(text, lineterminator="\n").writerows([*headers, [name, *(round(accuracies[cell], 6) for cell in CELLS)]])
    write_json(paths[0], info)
    write_text(paths[1], text.getvalue())
    return folder
