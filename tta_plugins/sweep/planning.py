"""From a sweep file to its runs."""

from dataclasses import dataclass
from pathlib import Path

from tta_plugins.config.loading import Config, load_config
from tta_plugins.config.reading import Layer
from tta_plugins.errors import UserError
from tta_plugins.results import record
from tta_plugins.results.plans import PLANS, write_grid
from tta_plugins.run import runner
from tta_plugins.run.naming import run_folder
from tta_plugins.sweep.grids import methods_in, read_sweep
from tta_plugins.utils.console import exit_status
from tta_plugins.utils.files import write_text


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
        job.write_plan()
    for save_dir in {job.folder.parent for job in jobs}:
        here = sorted((job for job in jobs if job.folder.parent == save_dir), key=lambda job: job.place)
        if keys := list(dict.fromkeys(key for job in here for key in job.grid_keys)):
            write_grid(save_dir, keys, [job.folder.name for job in here])
