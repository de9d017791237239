"""Checking that the stored predictions are of the stream that the config gives, and of its labels."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from tta_plugins.data import streams
from tta_plugins.data.dataset import Dataset, Drift, Request
from tta_plugins.data.registry import DATASETS, facts_of
from tta_plugins.data.streams import Stream, order_stage, split_by_class
from tta_plugins.errors import UserError
from tta_plugins.leaderboard.verify_config import Keys, require_equal
from tta_plugins.metrics.scores import Columns
from tta_plugins.names import CLEAN, UNKNOWN
from tta_plugins.records.record import Record


def _local_dataset(root: Path, keys: Keys) -> Dataset:
    if keys["CORRUPTION.DATASET"] not in DATASETS:
        raise UserError(f"this release cannot read the data set {keys['CORRUPTION.DATASET']!r} to check the labels")
    kind = DATASETS[keys["CORRUPTION.DATASET"]]
    if kind.published and not kind.drifts and not any((home := root / (kind.folder or kind.title)).glob("*")):
        raise UserError(f"there is no {home} to check the labels against")
    names, stream = [str(name) for name in keys.get("CORRUPTION.CLASSES", [])], Stream(keys, False)
    wanted = Request(root, count=stream.end, takes_first=stream.takes_first, class_names=names, side=1)
    return kind(replace(wanted, source_domain=keys.get("SOURCE.DOMAIN", ""), drift=Drift.of(keys)))


def _labels_of(dataset: Dataset, name: str, severity: int) -> np.ndarray:
    known = (*(dataset.known_domains() or dataset.domain_names(dataset.request)), CLEAN)
    if name == CLEAN and dataset.severities:  # the same images and labels, and no download
        name, severity = dataset.corruptions[0], dataset.severities[-1]
    if name not in known or severity not in (dataset.severities or [0]):
        raise UserError(f"the data in {dataset.root} has no domain {name!r} at severity {severity}")
    return dataset.domain(name, severity).stored_labels


def _planned(record: Record, keys: Keys) -> tuple[Stream, list[streams.Stage]]:
    design, known = record["stream"]["design"], DATASETS.get(record["dataset"])
    stream = Stream(keys, bool(known.severities) if known else any(design["severities"]))
    others = {"split": keys.get("OFFLINE.SPLIT"), "open_set": streams.open_set_design(keys)}
    for name, value in (dict.fromkeys(["offset", "imbalance", "drift"]) | stream.design() | others).items():
        require_equal(f"the stream's '{name}'", design.get(name), value)
    names = design["corruptions"]
    typed = keys.get("CORRUPTION.TYPE", names)  # a folder's domains need not be listed
    if stream.drift:
        require_equal("the number of parts", len(names), stream.drift["parts"])
    require_equal("the corruptions", [name.lower() for name in names], [name.strip().lower() for name in typed])
    recorded = len(record["domains"])
    if stream.rounds * len(names) > recorded or len(names) * len(stream.levels) > 100 * recorded:
        raise UserError("the config has more domains than the record")
    stages = streams.plan(stream, names)
    visits = [(domain["name"], domain["severity"], domain["round"]) for domain in record["domains"]]
    require_equal("the domains", visits, [(*domain, stage.round) for stage in stages for domain in stage.domains])
    return stream, stages


def _by_stage(columns: Columns, stages: list[streams.Stage]) -> Iterator[tuple[streams.Stage, Columns]]:
    """Each stage's rows, with its domains counted from 0."""
    firsts = np.cumsum([0, *(len(stage.domains) for stage in stages)])
    stage_of = np.searchsorted(firsts, columns["domain"], side="right") - 1
    if (np.diff(stage_of) < 0).any():
        raise UserError("the predictions are not in the order of the stream")
    ends = np.searchsorted(stage_of, range(len(stages) + 1))
    for stage, first, start, stop in zip(stages, firsts, ends, ends[1:], strict=False):
        part = {name: columns[name][start:stop] for name in ("domain", "index", "label")}
        yield stage, part | {"domain": part["domain"] - first}


def _check_counts(record: Record, stream: Stream, split: list[float] | None) -> None:
    images = stream.count if stream.count > 0 else max(0, facts_of(record["dataset"]).images - stream.offset)
    # A stream with unknown classes ends where either kind runs out, and a long tail is as long as the labels allow.
    if stream.thins_classes or (stream.count == -1 and "open_set" in record["stream"]["design"]):
        return
    for domain in record["domains"]:
        # A folder of clean images can be of any size.
        if images and (stream.count > 0 or domain["severity"]):
            expected = round(images * split[2] / 100) if split else images
            require_equal(f"the image count of {domain['name']}", domain["samples"], expected)


def _check_labels_agree(record: Record, columns: Columns) -> None:
    """A standard data set has the same images, with the same labels, under every corruption."""
    dataset, design = facts_of(record["dataset"]), record["stream"]["design"]
    corrupted = np.array([domain["severity"] > 0 for domain in record["domains"]])[columns["domain"]]
    pairs = np.unique(np.stack([columns["index"], columns["label"]], axis=1)[corrupted].astype(np.int64), axis=0)
    is_open = "open_set" in design
    labels = columns["label"][(columns["label"] != UNKNOWN) | (not is_open)]
    if (labels == UNKNOWN).any() or (dataset.classes and not ((labels >= 0) & (labels < dataset.classes)).all()):
        raise UserError(f"a label is not one of the {dataset.classes} classes")
    if is_open:  # its indices and labels are those of the mixture
        return
    if dataset.same_labels_throughout and len(np.unique(pairs[:, 0])) < len(pairs):
        raise UserError("an image has different labels in different domains")
    takes_all = design["images"] == -1 and not design.get("offset") and record["setting"] != "offline"
    if record["stream"]["official_data"] and dataset.resizes_as_published and takes_all:
        counts = {domain["samples"] for domain in record["domains"] if domain["name"] in dataset.corruptions}
        official = set(dataset.official_counts or [dataset.images])
        require_equal("the image counts", counts, counts & official, "the official data")
    first = [(dataset.first_labels[index], label) for index, label in pairs if 0 <= index < len(dataset.first_labels)]
    is_unpublished = not dataset.published and dataset.name in DATASETS
    if record["stream"]["official_data"] and (is_unpublished or any(a != b for a, b in first)):
        raise UserError("the record calls its images official, and they are not")


def _labels_in(part: Columns, number: int) -> np.ndarray:
    rows = part["domain"] == number
    if not np.array_equal(np.sort(part["index"][rows]), np.arange(rows.sum())):
        raise UserError("the predictions leave out images of a domain")
    return part["label"][rows][np.argsort(part["index"][rows])].astype(np.int64)


def _check_order(
    part: Columns, labels: list[np.ndarray], stream: Stream, stage: streams.Stage, classes: int, split: list | None
) -> None:
    domains, indices = order_stage(labels, stream, classes, stage.round)
    in_order = np.concatenate(labels)[np.cumsum([0, *map(len, labels)])[domains] + indices]
    rows = split_by_class(in_order, split, stream.seed)["evaluation"] if split else slice(None)
    if not (np.array_equal(part["index"], indices[rows]) and np.array_equal(part["domain"], domains[rows])):
        raise UserError("the predictions are not of the images, or not in the order, that the config and seed give")


def check_stream(record: Record, keys: Keys, columns: Columns, data_dir: Path | None) -> list[str]:
    """Returns what could not be checked."""
    is_open = streams.open_set_design(keys)
    widened = {"CORRUPTION.CLASSES": record["classes"]} if "classes" in record else {}
    local = _local_dataset(data_dir, keys | widened) if data_dir and not is_open else None
    stream, stages = _planned(record, keys)
    split, parts = keys.get("OFFLINE.SPLIT"), list(_by_stage(columns, stages))
    _check_counts(record, stream, split)
    _check_labels_agree(record, columns)
    # The predictions hold all the labels that decide the order only if they hold all the images that are drawn from.
    derivable = not split and not stream.thins_classes and (stream.subset == "first" or stream.count == -1)
    for stage, part in parts:
        if local:
            labels = [_labels_of(local, *domain) for domain in stage.domains]
            for number, (name, _) in enumerate(stage.domains):
                indices, stated = (part[column][part["domain"] == number] for column in ("index", "label"))
                are_inside = 0 <= indices.min() <= indices.max() < len(labels[number])
                if not are_inside or (labels[number][indices] != stated).any():
                    raise UserError(f"the labels of {name} differ from those of the local data")
            _check_order(part, labels, stream, stage, local.classes, split)
        elif derivable:
            counted = part | {"index": part["index"].astype(np.int64) - stream.offset}
            labels = [_labels_in(counted, number) for number in range(len(stage.domains))]
            _check_order(counted, labels, Stream(keys | {"CORRUPTION.OFFSET": 0}, False), stage, 0, None)
    if not split:
        orders = [(part["domain"], part["index"]) for _, part in parts]
        data = record["stream"]["design"]["data"] + record["stream"].get("path", "")
        exact = streams.stream_fingerprint(data, stages, None, orders)
        require_equal("the stream's fingerprint", record["stream"]["fingerprint"], exact, "the predictions")
    paths = ["the paths of the drift"] if stream.drift else []
    if local:
        return paths
    unchecked = [*paths, "the labels of a stream with unknown classes" if is_open else "the labels, without --data-dir"]
    if not derivable:
        unchecked.append("which images the seed draws, without --data-dir")
    if stream.count == -1 and not facts_of(record["dataset"]).severities:
        unchecked.append("how many images each domain has, without --data-dir")
    return unchecked
