"""Check a submission."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from tta_plugins.catalogue import CLEAN, DATASETS
from tta_plugins.commands.submit import print_entries
from tta_plugins.errors import UserError
from tta_plugins.files import user_path
from tta_plugins.results import submission
from tta_plugins.results.predictions import Columns
from tta_plugins.results.record import Record


def _local_dataset(root: Path, record: Record, config: dict[str, Any], count: int) -> Any:
    from yacs.config import CfgNode

    from tta_plugins.data.opening import open_dataset  # loads torch, which the rest of the check does without

    facts = DATASETS[record["dataset"]]
    if facts.family and not any((root / facts.title).glob("*")):
        raise UserError(f"there is no {root / facts.title} to check the labels against")
    classes = config["CORRUPTION"].get("CLASSES")
    corruption = {"DATASET": record["dataset"], "NUM_EX": count, "SUBSET": "first", "IMAGE_SIZE": 1}
    corruption["CLASSES"] = [str(name) for name in classes] if isinstance(classes, list) else []
    return open_dataset(CfgNode({"DATA_DIR": str(root), "CLEAN_DIR": "", "CORRUPTION": corruption}))


def _check_labels(root: Path, record: Record, config: dict[str, Any], columns: Columns) -> None:
    dataset = _local_dataset(root, record, config, int(columns["index"].max()) + 1)
    facts = dataset.facts
    known = (*facts.standard, *facts.extra) or [path.name for path in root.iterdir()]
    for number, domain in enumerate(record["domains"]):
        name, severity = domain["name"], domain["severity"]
        if name == CLEAN and facts.standard:  # the same images and labels, and no download
            name, severity = facts.standard[0], 5
        if name not in known or (facts.standard and not 1 <= severity <= 5):
            raise UserError(f"the data in {root} has no domain {name!r} at severity {severity}")
        labels, rows = dataset.domain(name, severity).labels, columns["domain"] == number
        indices = columns["index"][rows]
        if indices.min() < 0 or indices.max() >= len(labels) or (labels[indices] != columns["label"][rows]).any():
            raise UserError(f"the labels of {domain['name']} differ from those in {root}")


def main(arguments: Namespace) -> None:
    check = partial(_check_labels, user_path(arguments.data_dir)) if arguments.data_dir else None
    manifest, runs = submission.verify(user_path(arguments.path), check)
    print_entries(manifest["entries"])
    labels = "the labels match the local data" if check else "the labels are unchecked without --data-dir"
    print(f"Verified {len(runs)} run(s): every error follows from the predictions, and {labels}.")
