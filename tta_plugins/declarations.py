"""How a method is declared: its name, title and revision, and the config keys of its arguments."""

import ast
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from tta_plugins.errors import UserError, choose

AUTO = "auto"
SCALAR = bool | int | float | str
Value = TypeVar("Value")
Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class Option:
    """A config key, such as `EATA.D_MARGIN`. `low` and `high` are inclusive bounds; `above` is exclusive."""

    key: str
    low: float | None = None
    high: float | None = None
    above: float | None = None
    choices: tuple[str, ...] = ()
    per_member: bool = False  # a number that may also be `auto`, or a list with one value for each member
    default: Any = None  # None: that of the constructor's argument
    item: type | None = None  # what a list holds

    def check(self, value: Any, name: str) -> Any:
        """Return the value in its standard spelling, or refuse it under `name`."""
        if self.per_member and isinstance(value, list | tuple):
            return [self.check(item, name) for item in value]
        if self.per_member and isinstance(value, str):
            return choose(name, value, [AUTO])
        if self.choices:
            return choose(name, str(value), self.choices)
        if isinstance(value, float) and not math.isfinite(value):
            raise UserError(f"{name} must be a finite number, not {value}.")
        if self.low is not None and value < self.low:
            raise UserError(f"{name} must be at least {self.low}, not {value}.")
        if self.above is not None and value <= self.above:
            raise UserError(f"{name} must be above {self.above}, not {value}.")
        if self.high is not None and value > self.high:
            raise UserError(f"{name} must be at most {self.high}, not {value}.")
        return value


def option(key: str, default: Value, **limits: Any) -> Value:
    """In a method's body: an attribute that this config key, or a keyword argument of the same name, sets."""
    return cast(Value, Option(key, default=default, **limits))


# Those that several methods read, as in Marsden and Döbler's framework.
BATCH_ALPHA = option("BN.ALPHA", 0.1, low=0, high=1)
ENTROPY_MARGIN = option("EATA.MARGIN_E0", 0.4, above=0)
TEACHER_MOMENTUM = option("M_TEACHER.MOMENTUM", 0.999, low=0, high=1)
FREEZE_TOP_LAYERS = option("SAR.FREEZE_TOP_LAYERS", True)
MIRROR = option("CLESP_PLUS.FLIP", False)  # of ours, and of the control that has its views


@dataclass(frozen=True)
class Declaration:
    name: str = ""  # in configs
    title: str = ""  # as papers print it
    revision: int = 1  # raise it when the same options give other predictions
    variants: Mapping[str, str] = field(default_factory=dict)  # the titles of its configs in cfgs/methods, by name
    defaults: Mapping[str, Any] = field(default_factory=dict)  # its own, for keys that all methods share
    vit_lr: Mapping[float, float] = field(default_factory=dict)  # SGD's published rate for ViTs, by that for ResNets


def register(name: str, title: str, **facts: Any) -> Callable[[Class], Class]:
    """Declare a method. `facts` are the other fields of `Declaration`, written as literals."""

    def declare(method: Any) -> Any:
        inherited = {"defaults": method.declared.defaults, "vit_lr": method.declared.vit_lr}
        method.declared = Declaration(name, title, **inherited | facts)
        method.revision = method.declared.revision
        return method

    return declare


@cache
def built_in() -> dict[str, tuple[Declaration, str]]:
    """Each method in `methods/`, with its `module:Class`. They are read and not imported, as reports lack torch."""
    found = {}
    for path in sorted(Path(__file__).with_name("methods").glob("*.py")):
        for node in ast.parse(path.read_bytes()).body:
            for call in node.decorator_list if isinstance(node, ast.ClassDef) else ():
                if isinstance(call, ast.Call) and ast.unparse(call.func) == "register":
                    facts = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
                    declared = Declaration(*map(ast.literal_eval, call.args), **facts)
                    found[declared.name] = declared, f"tta_plugins.methods.{path.stem}:{vars(node)['name']}"
    return found


@cache
def titles() -> dict[str, str]:
    """Of the built-in methods and their variants, by name."""
    declared = [each for each, _ in built_in().values()]
    return {name: title for each in declared for name, title in {each.name: each.title, **each.variants}.items()}


@cache
def options_of(method: Any) -> dict[str, Option]:
    """By name, with the inherited ones: those made by `option`, and the constructor's arguments in `options`."""
    found: dict[str, Option] = {}
    arguments = argument_defaults(method)
    for body in map(vars, reversed(method.__mro__)):
        overridden = [name for name in found if isinstance(body.get(name), SCALAR)]
        found |= {name: replace(found[name], default=body[name]) for name in overridden}
        found |= {name: each for name, each in body.items() if isinstance(each, Option)} | dict(body.get("options", {}))
    with_defaults = {name: replace(each, default=arguments.get(name, each.default)) for name, each in found.items()}
    return {name: each for name, each in with_defaults.items() if each.default is not None or name in method.options}


@cache
def argument_defaults(method: Any) -> dict[str, Any]:
    """Of the constructor, after the models. Through `**options`, it has those of its parents too."""
    found: dict[str, Any] = {}
    for constructor in (vars(kind)["__init__"] for kind in method.__mro__ if "__init__" in vars(kind)):
        parameters = list(inspect.signature(constructor).parameters.values())
        named = [each for each in parameters[2:] if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        found = {each.name: each.default for each in named} | found
        if parameters[-1].kind != parameters[-1].VAR_KEYWORD:
            break
    return found
