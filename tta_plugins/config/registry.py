"""Method name -> class: built in, from the entry-point group `tta_plugins.methods`, or `python:module:Class`."""

import inspect
from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points

from tta_plugins.catalogue import BUILT_IN
from tta_plugins.core.ensemble import EnsembleMethod
from tta_plugins.core.method import Method
from tta_plugins.core.model_method import ModelMethod
from tta_plugins.declarations import SCALAR, options_of
from tta_plugins.errors import UserError, choose, explaining
from tta_plugins.utils.imports import import_object

PEERS_NAMES = {"bntest": "norm", "bnalpha": "norm_alpha", "bnema": "norm_ema"}


@cache
def _references() -> dict[str, str]:
    """A plugin cannot take a built-in name: its results would pass for that method's."""
    ours = {name: entry.reference for name, entry in BUILT_IN.items()}
    plugins = {entry.name: entry.value for entry in entry_points(group="tta_plugins.methods")}
    return ours | {name: reference for name, reference in plugins.items() if name.lower() not in ours}


def method_names() -> list[str]:
    return list(_references())


def reference_of(name: str) -> str:
    """`module:Class`, for a standard name."""
    return _references().get(name, name.removeprefix("python:"))


def standard_name(name: str, also: Iterable[str] = ()) -> str:
    if name.lower().startswith("python:"):
        return "python:" + name[len("python:") :]
    return choose("method (MODEL.ADAPTATION)", PEERS_NAMES.get(name.lower(), name), [*_references(), *also])


def method_class(name: str) -> type[Method]:
    name = standard_name(name)
    with explaining(f"The method '{name}' is broken", UserError):
        found = import_object(reference_of(name))
        if not (inspect.isclass(found) and issubclass(found, ModelMethod | EnsembleMethod)):
            raise UserError("it is not a subclass of tta_plugins.ModelMethod or EnsembleMethod.")
        if inspect.isabstract(found):
            raise UserError(f"it does not define {', '.join(sorted(found.__abstractmethods__))}.")
        for argument, each in options_of(found).items():
            if not isinstance(each.default, SCALAR):
                raise UserError(f"its option '{argument}' needs a default: a number, text or a boolean.")
    return found


def working_methods() -> tuple[dict[str, type[Method]], list[UserError]]:
    """Every method that loads, and the reasons why the others do not."""
    classes, problems = {}, []
    for name in method_names():
        try:
            classes[name] = method_class(name)
        except UserError as error:
            problems.append(error)
    return classes, problems
