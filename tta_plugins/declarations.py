"""How a method is declared: its name, title and revision, and the config keys of its arguments."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar, cast

from tta_plugins.errors import UserError, choose, unknown

AUTO = "auto"
SCALAR = bool | int | float | str
Value = TypeVar("Value")
Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class Option:
    """A config key and the values that it takes.

    In a method's body, `options = {"threshold": Option("MINE.THRESHOLD", low=0)}` lets that key set the constructor's
    argument `threshold`. For an attribute that needs no constructor, `option` makes the same.

    Args:
        key: Its dotted name, such as `EATA.D_MARGIN`.
        low: The least value.
        high: The greatest value.
        above: A bound that the value must exceed.
        choices: The words that it may be, in any letter case.
        per_member: Whether the number may also be `auto`, or a list with one value for each member.
        default: It also gives the type. If left out, it is that of the constructor's argument.
        item: The type of the items, if the value is a list.
        help: What it means, for the reference. A method's keys are explained by its docstring instead.
    """

    key: str
    low: float | None = None
    high: float | None = None
    above: float | None = None
    choices: tuple[str, ...] = ()
    per_member: bool = False
    default: Any = None
    item: type | None = None
    help: str = ""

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
    """In a method's body: an attribute that a config key, or a keyword argument of the same name, sets.

    Args:
        key: Its dotted name in configs.
        default: Its value unless one is given. A number, text or a boolean.
        limits: Further arguments of `Option`, such as `low`, `high` or `choices`.

    Example:
        >>> class Mine(Tent):
        ...     power = option("MINE.POWER", 2.0, low=0)
    """
    return cast(Value, Option(key, default=default, **limits))


# Those that several methods read, as in Marsden and Döbler's framework.
BATCH_ALPHA = option("BN.ALPHA", 0.1, low=0, high=1)
ENTROPY_MARGIN = option("EATA.MARGIN_E0", 0.4, above=0)
TEACHER_MOMENTUM = option("M_TEACHER.MOMENTUM", 0.999, low=0, high=1)
FREEZE_TOP_LAYERS = option("SAR.FREEZE_TOP_LAYERS", True)
ENCODER: Any = option("MODEL.ENCODER", "")
MIRROR: Any = option("CLESP_PLUS.FLIP", False)  # of ours, and of the control that has its views


_FACTS = ("revision", "variants", "defaults", "vit_lr")


def register(name: str, title: str, **facts: Any) -> Callable[[Class], Class]:
    """A class decorator that gives a method its name, and its title for tables.

    Args:
        name: As configs spell it. An installed plugin is found under the name of its entry point.
        title: As papers print it.
        facts: Any of the attributes `revision`, `variants`, `defaults` and `vit_lr`, which `Method` explains. The
            class may as well state them in its body. It starts at revision 1, whatever that of its parent is.
    """

    def declare(method: Any) -> Any:
        own = vars(method)
        for fact, value in facts.items():
            if fact not in _FACTS:
                raise unknown("argument of register", fact, _FACTS)
            if own.get(fact, value) != value:
                raise UserError(f"{method.__name__} has the {fact} {own[fact]}, and is registered with {value}.")
        anew = {"revision": own.get("revision", 1), "variants": own.get("variants", {})}
        for attribute, value in ({"name": name, "title": title} | anew | facts).items():
            setattr(method, attribute, value)
        return method

    return declare


def _stated_options(kind: type) -> dict[str, Option]:
    """Those in the body of one class. An attribute made by `option` is one more entry of its table `options`."""
    body = vars(kind)
    return {name: each for name, each in body.items() if isinstance(each, Option)} | dict(body.get("options", {}))


@cache
def options_of(method: Any) -> dict[str, Option]:
    """A method's options by name, with the inherited ones.

    A subclass changes a default by a plain attribute of that name, or by an argument of its constructor.
    """
    found: dict[str, Option] = {}
    for kind in reversed(method.__mro__):
        for name, value in vars(kind).items():
            if name in found and isinstance(value, SCALAR):
                found[name] = replace(found[name], default=value)
        found |= _stated_options(kind)
    for name, default in argument_defaults(method).items():
        if name in found:
            found[name] = replace(found[name], default=default)
    # An inherited argument that this constructor no longer takes has no default, and is no option.
    return {name: each for name, each in found.items() if each.default is not None or name in method.options}


@cache
def argument_defaults(method: Any) -> dict[str, Any]:
    """Of the constructor, after the models. Through `**options`, it has those of its parents too."""
    found: dict[str, Any] = {}
    for kind in method.__mro__:
        constructor = vars(kind).get("__init__")
        if constructor is None or getattr(constructor, "is_inherited", False):
            continue
        parameters = list(inspect.signature(constructor).parameters.values())
        named = [each for each in parameters[2:] if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        found = {each.name: each.default for each in named} | found
        if parameters[-1].kind != parameters[-1].VAR_KEYWORD:
            break
    return found
