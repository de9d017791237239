"""Comparing the figures that a record states with those that follow from its predictions."""

import math
from collections.abc import Mapping
from typing import Any

from tta_plugins.errors import UserError


def same(stated: Any, recomputed: Any) -> bool:
    """Equal up to rounding. A stated mapping may hold more than the recomputed one."""
    if isinstance(stated, dict) and isinstance(recomputed, dict):
        return all(same(stated.get(name), value) for name, value in recomputed.items())
    if isinstance(stated, list) and isinstance(recomputed, list):
        return len(stated) == len(recomputed) and all(map(same, stated, recomputed))
    if isinstance(stated, int | float) and isinstance(recomputed, float):
        return math.isclose(stated, recomputed, abs_tol=1e-9)
    return bool(stated == recomputed)


def require_derived(where: str, stated: Mapping[str, Any], derived: Mapping[str, Any], source: str) -> None:
    for name, value in derived.items():
        if not same(stated[name], value):
            raise UserError(f"{where}: '{name}' is {stated[name]}, but the {source} give {value}")
