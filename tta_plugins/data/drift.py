"""CCC's paths: one corruption fades while the next grows, so that a frozen model's accuracy stays near a target."""

import bisect
import itertools
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tta_plugins.errors import UserError, explaining

STEPS = 20  # of a quarter each, from severity 0 to 5
Steps = tuple[int, int]  # of the first corruption and of the second
_THEIR_NAMES = {"elastic_transform": "elastic", "jpeg_compression": "jpeg"}


class Cell(NamedTuple):
    """Two corruptions, which are applied in this order, each with its severity."""

    first: str
    second: str
    first_severity: float
    second_severity: float


def path_in_table(accuracies: np.ndarray, target: float) -> list[Steps]:
    """The authors' rule. From each cell it goes on to that neighbour whose own path gives the better mean."""
    paths: dict[Steps, list[Steps]] = {}

    def miss(path: list[Steps]) -> float:
        return abs(sum(accuracies[steps] for steps in reversed(path)) / len(path) - target)

    for first, second in itertools.product(range(STEPS + 1), reversed(range(STEPS + 1))):
        neighbours = [(first, second + 1), (first - 1, second)] if first else []
        onwards = [[(first, second), *paths[each]] for each in neighbours if each in paths]
        paths[first, second] = min(onwards, key=miss, default=[(first, second)])
    return min((paths[first, 0] for first in range(1, STEPS + 1)), key=miss)


def path_by_measuring(accuracy: Callable[[Steps], float], target: float) -> list[Steps]:
    """That rule reads a whole table. This one asks only for the cells beside the path, and keeps its mean near."""
    start = bisect.bisect(range(1, STEPS), False, key=lambda first: accuracy((first, 0)) <= target) + 1
    path = [(start, 0)]
    excess = accuracy(path[0]) - target
    while path[-1][0]:
        first, second = path[-1]
        neighbours = [(first, second + 1)] * (second < STEPS) + [(first - 1, second)]
        misses = {steps: excess + accuracy(steps) - target for steps in neighbours}
        path.append(min(misses, key=lambda steps: abs(misses[steps])))
        excess = misses[path[-1]]
    return path


def cells(corruptions: Sequence[str], seed: int, path_of: Callable[[str, str], list[Steps]]) -> Iterator[Cell]:
    """Without end. A seed gives the same corruptions as in the authors' generator."""
    generator = random.Random(seed)
    first = second = generator.choice(corruptions)
    while True:
        while second == first:
            second = generator.choice(corruptions)
        yield from (Cell(first, second, one / 4, other / 4) for one, other in path_of(first, second))
        first = second


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        builds_arrays = name in ("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar")
        if module.partition(".")[0] == "numpy" and builds_arrays:
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        raise pickle.UnpicklingError(f"it holds {module}.{name}, which could run code")


def read_tables(file: Path, corruptions: Sequence[str]) -> dict[tuple[str, str], np.ndarray]:
    """The authors' accuracies in percent, for each ordered pair of the corruptions."""
    with explaining(f"{file} is not CCC's file of accuracies", Exception), file.open("rb") as content:
        stored, tables = _ArraysOnly(content).load(), {}
        for pair in itertools.permutations(corruptions, 2):
            key = "n1_{}_n2_{}".format(*(_THEIR_NAMES.get(name, name) for name in pair))
            tables[pair] = table = np.asarray(stored[key], dtype=float)
            if table.shape != (STEPS + 1,) * 2 or not (table.min() >= 0 and 1 < table.max() <= 100):
                raise UserError(f"{key} is no table of 21 x 21 percentages")
    return tables
