"""The built-in methods, each in the file of its paper. `from tta_plugins.methods import ROID` gives a class."""

from pkgutil import resolve_name
from typing import Any

from tta_plugins.catalogue import BUILT_IN

_REFERENCES = {entry.place.partition(":")[2]: entry.reference for entry in BUILT_IN.values()}
__all__ = sorted(_REFERENCES)


def __getattr__(name: str) -> Any:
    if name not in _REFERENCES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return resolve_name(_REFERENCES[name])
