import itertools
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from helpers import Payload

from tta_plugins import UserError
from tta_plugins.data import drift

SLOPE = 80.0 - 3 * np.add.outer(np.arange(21), np.arange(21)).clip(max=26)


def test_a_path_in_a_table_starts_at_the_target_and_keeps_to_it():
    path = drift.path_in_table(SLOPE, 41)
    assert path[0][1] == 0 == path[-1][0] and set(map(tuple, np.diff(path, axis=0))) == {(-1, 0), (0, 1)}
    assert np.mean([SLOPE[cell] for cell in path]) == pytest.approx(41, abs=0.2)


def test_a_path_finds_the_one_ridge_that_has_the_target():
    ridge = [(3, 0), (3, 1), (2, 1), (1, 1), (1, 2), (1, 3), (0, 3)]
    table = np.zeros((21, 21))
    table[tuple(np.transpose(ridge))] = 20
    assert drift.path_in_table(table, 20) == ridge


def test_measuring_asks_for_few_cells_and_keeps_to_the_target():
    asked = set()
    path = drift.path_by_measuring(lambda cell: asked.add(cell) or SLOPE[cell], 41)
    assert path[0] == (13, 0) and path[-1][0] == 0 and len(asked) < 2 * len(path) + 5
    assert np.mean([SLOPE[cell] for cell in path]) == pytest.approx(41, abs=0.5)


def test_the_second_corruption_becomes_the_first_and_the_next_is_drawn_by_pythons_generator():
    generator = random.Random(43)
    drawn = [name for name, _ in itertools.groupby(generator.choice("abc") for _ in range(30))]
    cells = drift.cells("abc", 43, lambda *pair: [(4, 0), (0, 2)])
    for first, second in itertools.pairwise(drawn):
        assert [next(cells), next(cells)] == [(first, second, 1, 0), (first, second, 0, 0.5)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(Payload(), "could run code"), ({}, "n1_fog_n2_elastic"), ({"n1_fog_n2_elastic": SLOPE / 100}, "percentages")],
)
def test_a_file_of_tables_is_checked_and_never_executed(content, cause):
    Path("tables").write_bytes(pickle.dumps(content))
    with pytest.raises(UserError, match=cause):
        drift.read_tables(Path("tables"), ["fog", "elastic_transform"])
    assert not Path("executed").exists()
