"""From a sweep file to the trials of each of its methods."""

import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tta_plugins.config.loading import Config, load_config
from tta_plugins.config.reading import Layer
from tta_plugins.errors import UserError
from tta_plugins.run.naming import hyperparameters, run_folder
from tta_plugins.sweep.grids import Entry, Methods, methods_in, read_sweep
from tta_plugins.sweep.planning import Job
from tta_plugins.sweep.tuning.leaks import reads_test_images
from tta_plugins.sweep.tuning.split import COUNT, OFFSET, Split, choose_split, take_request
from tta_plugins.utils.files import fingerprint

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


def _reads_test_images(search: Search) -> bool:
    """Trials that take the same source images are looked at once."""
    pairs = {}
    for trial in search.trials if search.jobs else ():
        for config in (job.config for job in trial.jobs.values()):
            if config.method.needs_source(config.method_arguments()):
                pairs[config.values[SEED], config.values["SOURCE.NUM_SAMPLES"]] = config, trial.config
    return any(reads_test_images(*pair) for pair in pairs.values())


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
    return replace(search, split=replace(split, reads_test_images=_reads_test_images(search)))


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
