"""The built-in methods, each in the file of its paper. `from tta_plugins.methods import ROID` gives a class."""

from pkgutil import resolve_name
from typing import Any

from tta_plugins.declarations import built_in

_REFERENCES = {reference.partition(":")[2]: reference for _, reference in built_in().values()}
__all__ = sorted(_REFERENCES)


def __getattr__(name: str) -> Any:
    if name not in _REFERENCES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return resolve_name(_REFERENCES[name])
