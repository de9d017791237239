"""Finding the runs under a folder, and their places in the sweeps that planned them."""

import re
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from tta_plugins.errors import UserError
from tta_plugins.leaderboard import submission
from tta_plugins.records import record
from tta_plugins.report.comparison import Run, labelled
from tta_plugins.utils.files import fingerprint, write_json

PLANS = "sweeps"  # the folder
_SUFFIX = ".grid.json"


class _Grid(msgspec.Struct):
    keys: list[str]
    runs: list[str]  # their folders' names, with the first key varying slowest


def write_grid(save_dir: Path, keys: Sequence[str], runs: Sequence[str]) -> None:
    write_json(save_dir / PLANS / f"{fingerprint(sorted(runs))}{_SUFFIX}", {"keys": keys, "runs": runs})


def with_places(runs: Iterable[Run]) -> list[Run]:
    """Of several sweeps that planned a run, the largest gives its place."""
    runs = list(runs)
    places: dict[Path, tuple[tuple[int, int], tuple[str, ...]]] = {}
    for save_dir in dict.fromkeys(Path(run.origin).parent for run in runs):
        grids = []
        for path in sorted((save_dir / PLANS).glob(f"*{_SUFFIX}")):
            with suppress(msgspec.DecodeError):  # it decides no figure
                grids.append(msgspec.json.decode(path.read_bytes(), type=_Grid))
        for number, grid in enumerate(sorted(grids, key=lambda grid: -len(grid.runs))):
            for place, name in enumerate(grid.runs):
                places.setdefault(save_dir / name, ((number, place), tuple(grid.keys)))
    found = [places.get(Path(run.origin), ((), ())) for run in runs]
    return [replace(run, place=place, grid_keys=keys) for run, (place, keys) in zip(runs, found, strict=True)]


def _is_submission(path: Path) -> bool:
    """Whatever it was named. A run's own predictions and checkpoints are zip files too."""
    return path.suffix.lower() == ".zip" or (path.suffix not in (".npz", ".pt") and zipfile.is_zipfile(path))


def collect(root: Path, submissions: bool) -> tuple[list[Run], list[str]]:
    """The finished runs, and a line for each one that is damaged or missing.

    For a report, `submissions` adds the runs in archives, and those without labels.
    """
    if not root.exists():
        raise UserError(f"There is no folder {root}.")
    paths = [root] if root.is_file() else sorted(root.rglob("*"))
    replaced = {path for path in paths if re.search(rf"\{record.REPLACED}\d+$", path.name) and path.is_dir()}
    paths = [path for path in paths if replaced.isdisjoint(path.parents)]
    runs, problems = [], [f"Left out: {folder} was replaced by a later run." for folder in sorted(replaced)]
    for path in paths:
        try:
            if path.name == record.RESULTS:
                run = Run(record.read(path), str(path.parent))
                if not (submissions or labelled(run.record)):
                    raise UserError(f"{path.parent} has no labels, so no error")
                runs.append(run)
            elif submissions and _is_submission(path):
                runs += submission.verify(path)[1]
        except (UserError, OSError) as error:
            problems.append(f"Skipped: {error}")
    started = {path.parent for path in paths if path.name == record.LOG}
    plans = [path for path in paths if path.parent.name == PLANS and path.suffix == ".yaml"]
    for folder in sorted(started | {path.parent.parent / path.stem for path in plans}):
        if not (folder / record.RESULTS).exists():
            problems.append(f"Missing: {folder} {'is unfinished' if folder in started else 'has not started'}.")
    if not runs:
        raise UserError("\n".join([f"There are no finished runs in {root}.", *problems]))
    return with_places(runs), problems
