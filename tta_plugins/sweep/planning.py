"""From a sweep file to its runs."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tta_plugins.config.finding import find_config
from tta_plugins.config.loading import Config, load_config
from tta_plugins.config.reading import Layer, flatten, read_mapping
from tta_plugins.errors import UserError, choose
from tta_plugins.results import record
from tta_plugins.results.collection import PLANS
from tta_plugins.run import runner
from tta_plugins.run.naming import run_folder
from tta_plugins.utils.console import exit_status
from tta_plugins.utils.files import write_text

MOST_RUNS = 10_000


@dataclass(frozen=True)
class Job:
    title: str
    folder: Path
    config: Config

    @property
    def plan(self) -> Path:
        return self.folder.parent / PLANS / f"{self.folder.name}.yaml"

    @property
    def finished(self) -> bool:
        return (self.folder / record.RESULTS).exists()

    @property
    def state(self) -> str:
        return "finished" if self.finished else "resume" if (self.folder / record.LOG).exists() else "new"

    @property
    def gpu(self) -> int | None:
        """The number that its DEVICE names, if any."""
        number = self.config.values["DEVICE"].partition(":")[2]
        return int(number) if number else None

    def write_plan(self) -> None:
        write_text(self.plan, self.config.to_yaml())


def run_plan(plan: Path) -> int:
    """What a worker does. Returns its exit status."""
    return exit_status(lambda: runner.run_and_print(load_config(plan)))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def read_sweep(name: str, overrides: Layer) -> tuple[list[Path], dict[str, list[Any]]]:
    """Its configs and the axes of its grid. An override replaces an axis."""
    path = find_config(name)
    content = {choose(f"key of the sweep {path}:", key, ("CFGS", "GRID")): v for key, v in read_mapping(path).items()}
    names, grid = _as_list(content.get("CFGS") or []), content.get("GRID") or {}
    if not names or not all(isinstance(name, str) for name in names) or not isinstance(grid, dict):
        raise UserError(f"{path} needs CFGS, a list of configs, and may have GRID, which gives keys lists of values.")
    axes = {key: _as_list(values) for key, values in flatten(grid, str(path)).items()}
    for key, values in axes.items():
        if not values:
            raise UserError(f"{path}: GRID gives {key} no values.")
    axes = {key: values for key, values in axes.items() if key not in overrides}
    count = len(names) * math.prod(map(len, axes.values()))
    if count > MOST_RUNS:
        raise UserError(f"This sweep has {count:,} runs; the limit is {MOST_RUNS:,}.")
    return [find_config(name, path.parent) for name in names], axes


def grid_points(axes: dict[str, list[Any]]) -> list[Layer]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def title_of(path: Path, point: Layer, axes: dict[str, list[Any]]) -> str:
    varied = [f"{key} {value}" for key, value in point.items() if len(axes[key]) > 1]
    return " ".join([f"{path.parent.name}/{path.name}", *varied])


def plan_sweep(name: str, overrides: Layer) -> tuple[list[Job], dict[str, str]]:
    """The distinct runs, and why each impossible one cannot run."""
    configs, axes = read_sweep(name, overrides)
    jobs, failures = {}, {}
    for point, path in itertools.product(grid_points(axes), configs):
        title = title_of(path, point, axes)
        try:
            config = load_config(path, point, overrides)
        except UserError as error:
            failures[title] = str(error)
        else:
            folder = run_folder(config)
            jobs[folder] = Job(title, folder, config)
    if not jobs:
        raise UserError(next(iter(failures.values())))
    return list(jobs.values()), failures
