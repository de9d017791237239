"""What a sweep leaves beside its runs: a config for each, and the order of its grid."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from tta_plugins.results.comparison import Run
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
