"""How unevenly predictions fall on the classes. It takes NumPy arrays and tensors alike."""

from typing import Any


def crowding(totals: Any, own_matches: Any) -> Any:
    """The chance that two different images get the same class, from 0 for even classes to 1 for a single one.

    `totals` sums the predictions by class. `own_matches` sums their squares, which for hard ones is their number.
    """
    count, even = totals.sum(), 1 / len(totals)
    same = ((totals**2).sum() - own_matches) / (count * (count - 1)) if count > 1.5 else even
    return (same - even) / (1 - even)
