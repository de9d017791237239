"""What happens before and after a method's constructor, so that its author need not write it."""

import inspect
from collections.abc import Iterator, Mapping
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from tta_plugins.core import checks
from tta_plugins.declarations import Option, argument_defaults, options_of
from tta_plugins.errors import unknown
from tta_plugins.models.member import Member


def set_options(method: Any, values: Mapping[str, Any]) -> None:
    known = options_of(method.__class__)
    for name, value in values.items():
        if name not in known:
            raise unknown(f"option of {type(method).__name__}", name, known)
        setattr(method, name, known[name].check(value, name))


def _take_options(method: Any, keywords: dict[str, Any]) -> None:
    """Check the options among the keywords, and make them attributes. Those that the constructor names stay."""
    kind = method.__class__
    for name, option in options_of(kind).items():
        if name in keywords:
            keywords[name] = option.check(keywords[name], name)
        if name not in argument_defaults(kind):
            vars(method)[name] = keywords.pop(name, option.default)
        elif isinstance(getattr(kind, name, None), Option):
            vars(method)[name] = keywords.get(name, option.default)


def _inspect_on_source(members: list[Member], arguments: dict[str, Any]) -> None:
    """A constructor that takes clean batches runs the members, which must know by then what they return."""
    if isinstance(arguments["source"], Iterator):
        arguments["source"] = list(arguments["source"])
    with torch.random.fork_rng(devices=[]):  # a DataLoader draws a seed
        first = next(iter(arguments["source"]), None)
    if first is not None:
        checks.try_networks(members, first if isinstance(first, Tensor) else first[0])


def _prepare(method: Any, call: inspect.BoundArguments) -> None:
    """Give the constructor its models as members, as a run does, and the method their task if that is known."""
    name = next(iter(call.signature.parameters), "")
    if name not in call.arguments:
        return
    models = call.arguments[name] = method._as_members(call.arguments[name])
    members = [each for each in (models if isinstance(models, list) else [models]) if isinstance(each, Member)]
    holder = call.arguments if "source" in call.arguments else call.arguments.get("options", {})
    if "source" in holder and any(member.outputs.task is None for member in members):
        _inspect_on_source(members, holder)
    if members:
        vars(method)["task"] = members[0].task


def complete_constructor(kind: Any) -> None:
    """Wrap the constructor of a new subclass of `Method`. Only the wrapper of the object's own class acts."""
    own = vars(kind).get("__init__")

    @wraps(kind.__init__)
    def construct(method: Any, *args: Any, **keywords: Any) -> None:
        constructor = own.__get__(method) if own else super(kind, method).__init__
        if type(method) is not kind:
            return constructor(*args, **keywords)
        _take_options(method, keywords)
        call = inspect.signature(constructor).bind(*args, **keywords)
        _prepare(method, call)
        constructor(*call.args, **call.kwargs)
        method._constructed()

    vars(construct)["is_inherited"] = own is None
    kind.__init__ = construct
