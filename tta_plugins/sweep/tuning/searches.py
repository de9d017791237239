"""From a sweep file to the trials of each of its methods."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tta_plugins.config.loading import Config, load_config
from tta_plugins.config.reading import Layer
from tta_plugins.errors import UserError
from tta_plugins.run.naming import hyperparameters, run_folder
from tta_plugins.sweep.planning import Job, grid_points, read_sweep, title_of
from tta_plugins.sweep.tuning.leaks import reads_test_images
from tta_plugins.sweep.tuning.split import COUNT, OFFSET, Split, choose_split, take_request
from tta_plugins.utils.files import fingerprint

SEED = "RNG_SEED"
_NOT_TUNED = (
    *("CORRUPTION.", "SETTING", "PEER", "DESC", "DEVICE", "DATA_DIR", "SAVE_DIR", "TUNED.", "MODEL.ADAPTATION"),
    *("MODEL.MEMBERS", "MODEL.ARCH", "MODEL.CKPT_PATH", "MODEL.WEIGHTS", "TEST.BATCH_SIZE", "TEST.SHUFFLE"),
    "TEST.DELTA_DIRICHLET",
)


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


def _split(path: Path, fixed: Layer, asked: Layer, rule: str) -> Split:
    config = load_config(path, fixed)
    if rule == "kappa" and len(config.member_items()) < 2:
        raise UserError("Kappa is the agreement of two or more members. For one, choose --by spread.")
    if config.cfg.SETTING == "offline":
        raise UserError("SETTING offline has a validation split of its own. Compare its settings with `sweep`.")
    # A config for all of a domain's images means, after an offset, all that are left.
    takes_all = OFFSET in asked and config.values[COUNT] == config.dataset.images
    return choose_split(
        config, load_config(path, fixed, asked, {COUNT: "-1"} if takes_all else {}), asked, rule == "error"
    )


def _trials(path: Path, axes: dict[str, list[Any]], fixed: Layer, split: Split, folder: Path) -> list[Trial]:
    trials: dict[str, Trial] = {}
    for point in grid_points(axes):
        config = load_config(path, fixed, point, as_text(split.for_test))
        read = hyperparameters(config)
        trial = trials.setdefault(fingerprint(read), Trial({key: read[key] for key in axes if key in read}, config))
        # Keys that the method does not read would only repeat a run.
        own = {key: value for key, value in point.items() if key in (*trial.values, SEED)}
        on_tuning_data = load_config(path, fixed, own, as_text(split.for_tuning), {"SAVE_DIR": str(folder)})
        job = Job(title_of(path, own, axes), run_folder(on_tuning_data), on_tuning_data)
        trial.jobs[job.folder] = job
    return list(trials.values())


def _reads_test_images(search: Search) -> bool:
    """Trials that take the same source images are looked at once."""
    pairs = {}
    for trial in search.trials if search.jobs else ():
        for config in (job.config for job in trial.jobs.values()):
            if config.method.needs_source(config.method_arguments()):
                pairs[config.values[SEED], config.values["SOURCE.NUM_SAMPLES"]] = config, trial.config
    return any(reads_test_images(*pair) for pair in pairs.values())


def plan(name: str, overrides: Layer, domains: str | None, out: Path, rule: str) -> list[Search]:
    paths, grid = read_sweep(name, overrides)
    axes = {key: values for key, values in grid.items() if len(values) > 1}
    for key in axes:
        if key.startswith(_NOT_TUNED):
            raise UserError(f"GRID gives {key} several values, and it is no hyperparameter. Give one: {key} VALUE.")
    fixed = {key: values[0] for key, values in grid.items() if key not in axes} | overrides
    asked, searches = take_request(fixed, domains), []
    paths = list(dict.fromkeys(paths))
    for number, path in enumerate(paths, 1):
        has_namesake = sum(other.name == path.name for other in paths) > 1
        target = out / (f"{path.stem}_{number}.yaml" if has_namesake else f"{path.stem}.yaml")
        split = _split(path, fixed, asked, rule)
        search = Search(target, split, _trials(path, axes, fixed, split, out / "trials"))
        searches.append(replace(search, split=replace(split, reads_test_images=_reads_test_images(search))))
    if not any(search.jobs for search in searches):
        raise UserError("There is nothing to choose: give GRID several values of a key that these methods read.")
    return searches
