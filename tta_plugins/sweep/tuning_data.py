"""Which data is for tuning, and which for the test."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from tta_plugins.config.files import Layer
from tta_plugins.config.loading import Config
from tta_plugins.data import streams
from tta_plugins.data.batches import Samples, choose_source, in_stream
from tta_plugins.data.dataset import Dataset
from tta_plugins.data.streams import order_stage
from tta_plugins.errors import UserError
from tta_plugins.names import HELD_OUT, UNLABELLED
from tta_plugins.records import tuning
from tta_plugins.run import plan

TYPE, OFFSET, COUNT, SUBSET = (f"CORRUPTION.{name}" for name in ("TYPE", "OFFSET", "NUM_EX", "SUBSET"))
TUNING_FRACTION = 0.2  # of each domain, where the test stream would take it all


@dataclass(frozen=True)
class Split:
    config: Config  # of the test stream, as it was given
    for_tuning: dict[str, Any]  # the keys that change
    for_test: dict[str, Any]

    def tuned_keys(self) -> dict[str, Any]:
        keys = self.config.values | self.for_tuning
        return {
            "TUNED.DATASET": keys["CORRUPTION.DATASET"],
            "TUNED.TYPE": keys[TYPE],
            "TUNED.OFFSET": keys[OFFSET],
            "TUNED.NUM_EX": keys[COUNT] if keys[SUBSET] == "first" else -1,
            "TUNED.READ_TEST_IMAGES": False,
        }

    def describe(self) -> str:
        changed = " ".join(f"{key} {value}" for key, value in self.for_test.items())
        apart = f" To keep the test stream apart, the winners get {changed}." if changed else ""
        return f"Tuning on {tuning.describe_data(self.tuned_keys())}.{apart}"


def take_request(given: Layer, domains: str | None) -> Layer:
    """Remove from `given` the keys that name the tuning data, and return them."""
    asked = {OFFSET: given.pop(OFFSET)} if OFFSET in given else {}
    if str(given.get(TYPE)).strip("[]'\" ").lower() == HELD_OUT:
        asked[TYPE] = given.pop(TYPE)
    return asked | ({TYPE: domains} if domains else {})


def _labels(config: Config, dataset: Dataset, names: list[str]) -> list[np.ndarray]:
    return [dataset.domain(name, config.stream.levels[0]).labels for name in names]


def _has_held_out(config: Config, dataset: Dataset) -> bool:
    extra = list(config.dataset.extra_corruptions)
    try:
        return set(extra).isdisjoint(config.values[TYPE]) and bool(_labels(config, dataset, extra))
    except UserError:
        return False


def _other_images(config: Config, images: int) -> Split:
    first, count = config.values[OFFSET], config.values[COUNT]
    left = images - first - count if count > 0 and config.values[SUBSET] == "first" else 0
    if left >= max(1, TUNING_FRACTION * count):
        return Split(config, {OFFSET: first + count, COUNT: min(count, left)}, {})
    if first:
        return Split(config, {OFFSET: 0, COUNT: first, SUBSET: "first"}, {})
    if config.dataset.published:
        raise UserError(
            f"The test stream may take any image of {config.dataset.title}, and there are no files of held-out "
            "corruptions. Set CORRUPTION.OFFSET N, to tune on the images after the first N and test on those N."
        )
    first = max(1, int(TUNING_FRACTION * images))
    shortened = {COUNT: images - first} if count > images - first else {}
    return Split(config, {COUNT: first, SUBSET: "first"}, {OFFSET: first} | shortened)


def _as_asked(config: Config, asked: Config, keys: Layer) -> Split:
    split = Split(config, {key: asked.values[key] for key in (*keys, COUNT)}, {})
    if not tuning.meets_tuning_data(config.values | split.tuned_keys()):
        return split
    if asked.values[OFFSET] <= config.values[OFFSET] or config.values[SUBSET] != "first":
        raise UserError(
            "The tuning data would overlap the test stream. Name other domains with --on, or set CORRUPTION.OFFSET "
            "beyond the test images, with CORRUPTION.SUBSET first."
        )
    return Split(config, split.for_tuning, {COUNT: asked.values[OFFSET] - config.values[OFFSET]})


def _check_labels(split: Split, dataset: Dataset, needs_labels: bool) -> None:
    keys = split.config.values | split.for_tuning
    names = keys[TYPE] or split.config.dataset.domain_names(dataset.request)
    for name, labels in zip(names, _labels(split.config, dataset, names), strict=True):
        if needs_labels and (labels == UNLABELLED).any():
            raise UserError(f"The images of {name} have no labels. Choose --by kappa or --by spread.")
        taken = labels[keys[OFFSET] :][: keys[COUNT] if keys[COUNT] > 0 and keys[SUBSET] == "first" else None]
        held, classes = len(set(taken)), len(set(labels))
        if held < classes <= len(taken) / 10:
            message = f"The tuning images of {name} hold {held} of its {classes} classes. Consider --on."
            warnings.warn(message, stacklevel=1)


def choose_split(config: Config, asked: Config, keys: Layer, needs_labels: bool) -> Split:
    """`asked` is `config` with the `keys` by which the user named the tuning data, if any."""
    dataset = plan.dataset_of(config)
    images = min(map(len, _labels(config, dataset, config.dataset.domain_names(dataset.request))))
    if keys:
        split = _as_asked(config, asked, keys)
    elif _has_held_out(config, dataset):
        split = Split(config, {TYPE: list(config.dataset.extra_corruptions)}, {})
    else:
        split = _other_images(config, images)
    _check_labels(split, dataset, needs_labels)
    return split


def _stream(config: Config, dataset: Dataset) -> list[Samples]:
    stream, found = config.stream, []
    for stage in streams.plan(stream, config.dataset.domain_names(plan.request_of(config))):
        sources = [dataset.domain(*domain) for domain in stage.domains]
        found.append(Samples(sources, *order_stage([source.labels for source in sources], stream, dataset.classes)))
    return found


def require_other_source_images(trial: Config, test: Config) -> None:
    """For a method that takes source images."""
    dataset, with_labels = plan.dataset_of(test), trial.method.needs_source_labels
    source = choose_source(dataset, _stream(trial, dataset), trial.values["SOURCE.NUM_SAMPLES"], with_labels)
    if leaked := in_stream(source.sources[0], dataset, _stream(test, dataset))[source.indices].sum():
        raise UserError(
            f"In tuning, {trial.values['MODEL.ADAPTATION']} would read the clean versions of {leaked} test images. "
            "Name other clean images in CLEAN_DIR."
        )
