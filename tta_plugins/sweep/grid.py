"""From a sweep's file to its runs."""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tta_plugins.config import registry
from tta_plugins.config.config import Config
from tta_plugins.config.files import Layer, as_list, find_config, flatten, read_layers, read_mapping
from tta_plugins.config.loading import load_config
from tta_plugins.core.ensemble import EnsembleMethod
from tta_plugins.core.method import Method
from tta_plugins.declarations import argument_defaults
from tta_plugins.errors import StaleError, UserError, choose
from tta_plugins.names import OPTIM_FIELDS
from tta_plugins.records import record
from tta_plugins.report.collect import PLANS, write_grid
from tta_plugins.run import runner
from tta_plugins.run.folder import run_folder
from tta_plugins.utils.console import exit_status
from tta_plugins.utils.files import write_text

MOST_RUNS = 10_000
_METHOD = "MODEL.ADAPTATION"
Axes = dict[str, list[Any]]
Methods = Sequence[type[Method]]


@dataclass(frozen=True)
class Entry:
    path: Path
    axes: Axes

    def points(self) -> list[Layer]:
        return [dict(zip(self.axes, values, strict=True)) for values in itertools.product(*self.axes.values())]

    def title(self, point: Layer) -> str:
        varied = [f"{key} {value}" for key, value in point.items() if len(self.axes[key]) > 1]
        return " ".join([f"{self.path.parent.name}/{self.path.name}", *varied])

    def config_at(self, point: Layer, overrides: Layer, methods: Methods) -> Config:
        """A key applies to the methods that have it. For the others, all its values give one run."""
        bare = {key: value for key, value in point.items() if key != "MODEL.ADD_VIEWS"}
        method = load_config(self.path, bare, overrides, beside=methods).method
        unread = [] if "optim" in argument_defaults(method) else [key for key in point if key in OPTIM_FIELDS]
        applying = (bare if issubclass(method, EnsembleMethod) else point) | {key: self.axes[key][0] for key in unread}
        return load_config(self.path, applying, overrides, beside=methods)


def _sections(content: dict[str, Any], known: Sequence[str], path: Path) -> dict[str, Any]:
    return {choose(f"key of the sweep {path}:", key, known): value for key, value in content.items()}


def _axes(grid: Any, path: Path) -> Axes:
    if not isinstance(grid or {}, dict):
        raise UserError(f"{path}: GRID must give keys lists of values.")
    axes = {key: as_list(values) for key, values in flatten(grid or {}, str(path)).items()}
    for key, values in axes.items():
        if not values:
            raise UserError(f"{path}: GRID gives {key} no values.")
    return axes


def read_sweep(name: str, overrides: Layer) -> list[Entry]:
    """A config's own GRID replaces the common one key by key, and an override replaces both."""
    path, entries = find_config(name), []
    content = _sections(read_mapping(path), ("CFGS", "GRID"), path)
    for item in as_list(content.get("CFGS") or [None]):
        fields = _sections(item, ("CFG", "GRID"), path) if isinstance(item, dict) else {"CFG": item}
        if not isinstance(fields.get("CFG"), str):
            raise UserError(
                f"{path} needs CFGS, a list of configs, and may have GRID, which gives keys lists of values. "
                "A config with a grid of its own is written {CFG: FILE, GRID: {KEY: [VALUES]}}."
            )
        axes = _axes(content.get("GRID"), path) | _axes(fields.get("GRID"), path)
        kept = {key: values for key, values in axes.items() if key not in overrides}
        entries.append(Entry(find_config(fields["CFG"], path.parent), kept))
    count = sum(math.prod(map(len, entry.axes.values())) for entry in entries)
    if count > MOST_RUNS:
        raise UserError(f"This sweep has {count:,} runs; the limit is {MOST_RUNS:,}.")
    return entries


def methods_in(entries: Sequence[Entry], overrides: Layer) -> Methods:
    """Those whose keys the sweep may name. One that does not load is reported with its own runs."""
    methods = []
    for entry in entries:
        with suppress(UserError):
            layers = [*(layer for _, layer in read_layers(entry.path)), entry.axes, overrides]
            named = [layer[_METHOD] for layer in layers if _METHOD in layer]
            methods += [registry.method_class(str(name).strip()) for last in named[-1:] for name in as_list(last)]
    return methods


@dataclass(frozen=True)
class Job:
    title: str
    folder: Path
    config: Config
    place: tuple[int, ...] = ()  # in the sweep: the number of its config, and of its point in the grid
    grid_keys: tuple[str, ...] = ()

    @property
    def plan(self) -> Path:
        return self.folder.parent / PLANS / f"{self.folder.name}.yaml"

    @property
    def finished(self) -> bool:
        return (self.folder / record.RESULTS).exists()

    @property
    def gpu(self) -> int | None:
        """The number that its DEVICE names, if any."""
        number = self.config["DEVICE"].partition(":")[2]
        return int(number) if number else None


def run_plan(plan: Path) -> int:
    """What a worker does. Returns its exit status."""

    def work() -> None:
        try:
            runner.run_and_print(config := load_config(plan))
        except StaleError:
            runner.run_and_print(config, force=True)

    return exit_status(work)


def plan_sweep(name: str, overrides: Layer) -> tuple[list[Job], dict[str, str]]:
    """The distinct runs, and why each impossible one cannot run."""
    jobs: dict[Path, Job] = {}
    entries, failures = read_sweep(name, overrides), {}
    methods = methods_in(entries, overrides)
    # Point by point, so that an unfinished sweep has every method at its first seeds.
    pairs = [(place, number, point) for number, each in enumerate(entries) for place, point in enumerate(each.points())]
    for place, number, point in sorted(pairs, key=lambda pair: pair[:2]):
        entry = entries[number]
        try:
            config = entry.config_at(point, overrides, methods)
        except UserError as error:
            failures[entry.title(point)] = str(error)
        else:
            job = Job(entry.title(point), run_folder(config), config, (number, place), tuple(entry.axes))
            jobs.setdefault(job.folder, job)
    if not jobs:
        raise UserError(next(iter(failures.values())))
    return list(jobs.values()), failures


def write_plans(jobs: list[Job]) -> None:
    for job in jobs:
        write_text(job.plan, job.config.to_yaml())
    for save_dir in {job.folder.parent for job in jobs}:
        here = sorted((job for job in jobs if job.folder.parent == save_dir), key=lambda job: job.place)
        if keys := list(dict.fromkeys(key for job in here for key in job.grid_keys)):
            write_grid(save_dir, keys, [job.folder.name for job in here])
