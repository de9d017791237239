"""Choosing hyperparameters: each method's trials, and the best of them as a config."""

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

from tta_plugins.config.files import Layer
from tta_plugins.config.loading import Config, load_config
from tta_plugins.errors import UserError
from tta_plugins.records import record, tuning
from tta_plugins.report import summary
from tta_plugins.report.formats import Grid
from tta_plugins.run.plan import hyperparameters, run_folder
from tta_plugins.sweep.grid import Entry, Job, Methods, methods_in, read_sweep
from tta_plugins.sweep.tuning_data import COUNT, OFFSET, Split, choose_split, require_other_source_images, take_request
from tta_plugins.utils.files import fingerprint, write_text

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


def as_text(keys: dict[str, Any]) -> Layer:
    """As they would be typed."""
    return {key: list(map(str, value)) if isinstance(value, list) else str(value) for key, value in keys.items()}


def _split(load: Load, asked: Layer, rule: str) -> Split:
    config = load()
    if rule == "kappa" and len(config.member_items()) < 2:
        raise UserError("Kappa is the agreement of two or more members. For one, choose --by spread.")
    if config.cfg.SETTING == "offline":
        raise UserError("SETTING offline has a validation split of its own. Compare its settings with `sweep`.")
    # A config for all of a domain's images means, after an offset, all that are left.
    takes_all = OFFSET in asked and config.values[COUNT] == config.dataset.images
    return choose_split(config, load(asked, {COUNT: "-1"} if takes_all else {}), asked, rule == "error")


def _trials(entry: Entry, load: Load, split: Split, folder: Path) -> list[Trial]:
    trials: dict[str, Trial] = {}
    for point in entry.points():
        config = load(point, as_text(split.for_test))
        read = hyperparameters(config)
        trial = trials.setdefault(fingerprint(read), Trial({key: read[key] for key in point if key in read}, config))
        # Keys that the method does not read would only repeat a run.
        own = {key: value for key, value in point.items() if key in (*trial.values, SEED)}
        on_tuning_data = load(own, as_text(split.for_tuning), {"SAVE_DIR": str(folder)})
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
                pairs[config.values[SEED], config.values["SOURCE.NUM_SAMPLES"]] = config, trial.config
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
    return fmean(
        found[f"mean_{found['metric']}"] if rule == "error" else summary.means(found["domains"])[rule] or 0
        for found in records
    )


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
    measure = "miou" if rule == "error" and search.split.config.dataset.segments else rule
    best = (min if measure == "error" else max)(finite, key=scores.__getitem__)
    winner, keys = search.trials[best], list(dict.fromkeys(key for trial in search.trials for key in trial.values))
    rows = [
        [*(str(trial.values.get(key, "")) for key in keys), "diverged" if math.isnan(score) else f"{score:.3f}"]
        for trial, score in zip(search.trials, scores, strict=True)
    ]
    notes = [*_at_an_edge(search, winner), _write(search, winner, rule)]
    print(f"\n{Grid(search.target.stem, [*keys, measure], rows, notes, {(best, len(keys))}).to_text()}")
    return True
