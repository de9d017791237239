"""Choosing hyperparameters: data apart from the test stream, each method's trials, and the best as a config."""

import json
import math
import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from tta_plugins.config.config import Config
from tta_plugins.config.files import Layer
from tta_plugins.config.loading import load_config
from tta_plugins.data import streams
from tta_plugins.data.batches import Samples, choose_source, in_stream
from tta_plugins.data.dataset import Dataset
from tta_plugins.errors import UserError
from tta_plugins.metrics.scores import mean_error
from tta_plugins.names import HELD_OUT, UNLABELLED
from tta_plugins.records import record, tuning
from tta_plugins.report import summary
from tta_plugins.report.formats import Grid
from tta_plugins.run.folder import run_folder
from tta_plugins.run.plan import dataset_of, hyperparameters, request_of
from tta_plugins.sweep.grid import Entry, Job, Methods, methods_in, read_sweep
from tta_plugins.utils.files import fingerprint, write_text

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
    return [dataset.domain(name, config.stream.levels[0]).stored_labels for name in names]


def _has_held_out(config: Config, dataset: Dataset) -> bool:
    extra = list(config.dataset.extra_corruptions)
    try:
        return set(extra).isdisjoint(config[TYPE]) and bool(_labels(config, dataset, extra))
    except UserError:
        return False


def _other_images(config: Config, images: int) -> Split:
    first, count = config[OFFSET], config[COUNT]
    left = images - first - count if count > 0 and config[SUBSET] == "first" else 0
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
    if asked.values[OFFSET] <= config[OFFSET] or config[SUBSET] != "first":
        raise UserError(
            "The tuning data would overlap the test stream. Name other domains with --on, or set CORRUPTION.OFFSET "
            "beyond the test images, with CORRUPTION.SUBSET first."
        )
    return Split(config, split.for_tuning, {COUNT: asked.values[OFFSET] - config[OFFSET]})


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
    dataset = dataset_of(config)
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
    for stage in streams.plan(stream, config.dataset.domain_names(request_of(config))):
        sources = [dataset.domain(*domain) for domain in stage.domains]
        found.append(
            Samples(sources, *streams.order_stage([source.labels for source in sources], stream, dataset.classes))
        )
    return found


def require_other_source_images(trial: Config, test: Config) -> None:
    """For a method that takes source images."""
    dataset, with_labels = dataset_of(test), trial.method.needs_source_labels
    source = choose_source(dataset, _stream(trial, dataset), trial.values["SOURCE.NUM_SAMPLES"], with_labels)
    if leaked := in_stream(source.sources[0], dataset, _stream(test, dataset))[source.indices].sum():
        raise UserError(
            f"In tuning, {trial.values['MODEL.ADAPTATION']} would read the clean versions of {leaked} test images. "
            "Name other clean images in CLEAN_DIR."
        )


SEED = "RNG_SEED"
_NOT_TUNED = (
    *("CORRUPTION.", "SETTING", "PEER", "DESC", "DEVICE", "DATA_DIR", "SAVE_DIR", "TUNED.", "MODEL.ADAPTATION"),
    *("MODEL.MEMBERS", "MODEL.ARCH", "MODEL.CKPT_PATH", "MODEL.WEIGHTS", "TEST.BATCH_SIZE", "TEST.SHUFFLE"),
    *("TEST.DELTA_DIRICHLET", "TEST.STREAM_", "OPEN_SET."),
)


Load = Callable[..., Config]  # one method's config, under further layers


class Wishes(NamedTuple):
    rule: str
    domains: str | None  # to tune on
    trials: int | None  # for each method


@dataclass
class Trial:
    values: dict[str, Any]  # of the grid's keys that the method reads
    config: Config  # on the test stream
    jobs: dict[Path, Job] = field(default_factory=dict)  # on the tuning data, one per seed


@dataclass
class Search:
    target: Path  # of the winner's config
    split: Split
    trials: list[Trial]

    @property
    def jobs(self) -> list[Job]:
        """A single trial leaves nothing to choose."""
        return [job for trial in self.trials for job in trial.jobs.values()] if len(self.trials) > 1 else []


def _split(load: Load, asked: Layer, rule: str) -> Split:
    config = load()
    if rule == "kappa" and len(config.member_items()) < 2:
        raise UserError("Kappa is the agreement of two or more members. For one, choose --by spread.")
    if config["SETTING"] == "offline":
        raise UserError("SETTING offline has a validation split of its own. Compare its settings with `sweep`.")
    # A config for all of a domain's images means, after an offset, all that are left.
    takes_all = OFFSET in asked and config[COUNT] == config.dataset.images
    return choose_split(config, load(asked, {COUNT: "-1"} if takes_all else {}), asked, rule == "error")


def _trials(entry: Entry, load: Load, split: Split, folder: Path) -> list[Trial]:
    trials: dict[str, Trial] = {}
    for point in entry.points():
        config = load(point, split.for_test)
        read = hyperparameters(config)
        trial = trials.setdefault(fingerprint(read), Trial({key: read[key] for key in point if key in read}, config))
        # Keys that the method does not read would only repeat a run.
        own = {key: value for key, value in point.items() if key in (*trial.values, SEED)}
        on_tuning_data = load(own, split.for_tuning, {"SAVE_DIR": str(folder)})
        job = Job(entry.title(own), run_folder(on_tuning_data), on_tuning_data)
        trial.jobs[job.folder] = job
    return list(trials.values())


def _within_budget(trials: list[Trial], budget: int | None, target: Path) -> list[Trial]:
    """A random choice of them, which is the same every time. A method with nothing to tune keeps its one."""
    if not budget or len(trials) == 1:
        return trials
    if len(trials) < budget:
        raise UserError(f"The grid has only {len(trials)} trials for {target.stem}. Lower --trials, or widen its GRID.")
    return [trials[number] for number in sorted(random.Random(0).sample(range(len(trials)), budget))]


def _require_no_leak(search: Search) -> None:
    """Trials that take the same source images are looked at once."""
    pairs = {}
    for trial in search.trials if search.jobs else ():
        for config in (job.config for job in trial.jobs.values()):
            if config.needs_source:
                pairs[config[SEED], config["SOURCE.NUM_SAMPLES"]] = config, trial.config
    for pair in pairs.values():
        require_other_source_images(*pair)


def _search(entry: Entry, overrides: Layer, methods: Methods, target: Path, wishes: Wishes) -> Search:
    axes = {key: values for key, values in entry.axes.items() if len(values) > 1}
    for key in axes:
        if key.startswith(_NOT_TUNED):
            raise UserError(f"GRID gives {key} several values, and it is no hyperparameter. Give one: {key} VALUE.")
    fixed = {key: values[0] for key, values in entry.axes.items() if key not in axes} | overrides
    asked = take_request(fixed, wishes.domains)
    load = partial(load_config, entry.path, fixed, beside=methods)
    split = _split(load, asked, wishes.rule)
    trials = _trials(replace(entry, axes=axes), load, split, target.parent / "trials")
    search = Search(target, split, _within_budget(trials, wishes.trials, target))
    _require_no_leak(search)
    return search


def plan(name: str, overrides: Layer, out: Path, wishes: Wishes) -> list[Search]:
    listed = read_sweep(name, overrides)
    entries = [entry for number, entry in enumerate(listed) if entry not in listed[:number]]
    methods, searches = methods_in(entries, overrides), []
    for number, entry in enumerate(entries, 1):
        has_namesake = sum(other.path.name == entry.path.name for other in entries) > 1
        target = out / (f"{entry.path.stem}_{number}.yaml" if has_namesake else f"{entry.path.stem}.yaml")
        searches.append(_search(entry, overrides, methods, target, wishes))
    if len({len(search.trials) for search in searches if search.jobs}) > 1:
        counts = ", ".join(f"{search.target.stem} {len(search.trials)}" for search in searches if search.jobs)
        warnings.warn(f"The methods get unequal numbers of trials: {counts}. --trials N evens them.", stacklevel=1)
    if not any(search.jobs for search in searches):
        raise UserError("There is nothing to choose: give GRID several values of a key that these methods read.")
    return searches


_HEADER = "# Written by `tta-benchmark tune`.\n"
_DIVERGED = "NaN or infinite"


def require_ours(searches: list[Search]) -> None:
    for path in (search.target for search in searches):
        if path.exists() and not path.read_bytes().startswith(_HEADER.encode()):
            raise UserError(f"{path} exists, and `tune` did not write it. Choose another --out.")


def _score(trial: Trial, rule: str) -> float:
    """The mean over its seeds."""
    records = [record.read(folder / record.RESULTS) for folder in trial.jobs]
    if rule == "error":
        return fmean(mean_error([domain[found["metric"]] for domain in found["domains"]]) or 0 for found in records)
    return fmean(summary.means(found["domains"])[rule] or 0 for found in records)


def _at_an_edge(search: Search, winner: Trial) -> list[str]:
    notes = []
    for key, value in winner.values.items():
        tried = [trial.values.get(key) for trial in search.trials]
        numbers = sorted({number for number in tried if isinstance(number, float)})
        if len(numbers) > 1 and value and value in (numbers[0], numbers[-1]):
            notes.append(f"{key} {value:g} is at the edge of the grid, so a better value may lie beyond it.")
    return notes


def _write(search: Search, winner: Trial, rule: str) -> str:
    """Returns what a report will say of it."""
    values = dict(winner.config.values)
    if len(search.trials) > 1:
        values |= {"TUNED.TRIALS": len(search.trials), "TUNED.RULE": rule, "TUNED.VALUES": json.dumps(winner.values)}
        values |= search.split.tuned_keys()
    write_text(search.target, _HEADER + replace(winner.config, values=values).to_yaml())
    tuned = tuning.of_keys(values)
    return f"Wrote {search.target}. {tuning.describe(tuned) if tuned else 'The grid has nothing to tune for it.'}"


def decide(search: Search, current: list[Job], failures: dict[str, str], rule: str) -> bool:
    """Returns whether there is a winner. A trial that diverges loses; any other failure leaves the choice open."""
    if not search.jobs:
        print(f"\n{_write(search, search.trials[0], rule)}")
        return True
    usable = {job.folder for job in current if job.finished}
    if any(job.folder not in usable and _DIVERGED not in failures[job.folder.name] for job in search.jobs):
        return False
    scores = [_score(trial, rule) if usable >= trial.jobs.keys() else math.nan for trial in search.trials]
    finite = [number for number, score in enumerate(scores) if not math.isnan(score)]
    if not finite:
        return False
    metric = search.split.config.task.metric
    measure = metric.name if rule == "error" else rule
    best = (min if rule == "error" and metric.sign > 0 else max)(finite, key=scores.__getitem__)
    winner, keys = search.trials[best], list(dict.fromkeys(key for trial in search.trials for key in trial.values))
    rows = [
        [*(str(trial.values.get(key, "")) for key in keys), "diverged" if math.isnan(score) else f"{score:.3f}"]
        for trial, score in zip(search.trials, scores, strict=True)
    ]
    notes = [*_at_an_edge(search, winner), _write(search, winner, rule)]
    print(f"\n{Grid(search.target.stem, [*keys, measure], rows, notes, {(best, len(keys))}).to_text()}")
    return True
