"""From a value as it was typed to its key's type. People write `.5`, `1e3` and `yes`, which JSON's readers refuse."""

import math
from typing import Any

from tta_plugins.config.files import as_list, parse_yaml
from tta_plugins.declarations import AUTO, Option
from tta_plugins.errors import UserError, choose

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_NOTHING = ("", "null", "none")


def _scalar(name: str, value: Any, kind: type) -> Any:
    if isinstance(value, list | dict):
        raise UserError(f"{name} takes a single value, not {value}.")
    text = str(value).strip()
    if kind is str:
        return text
    if kind is bool:
        if text.lower() not in _BOOLEANS:
            raise UserError(f"{name} must be true or false, not '{text}'.")
        return _BOOLEANS[text.lower()]
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise UserError(f"{name} must be a {'whole' if kind is int else 'finite'} number, not '{text}'.")
    return kind(number)


def _items(name: str, value: Any) -> list[Any]:
    if isinstance(value, str):
        text = value.strip()
        if "{}" in text and not text.startswith(("[", "(")):  # a prompt, which is no YAML
            return [text]
        inner = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
        return parse_yaml(f"[{inner}]", name)
    return as_list(value)


def _member(value: Any) -> str | dict[str, Any]:
    if not isinstance(value, dict):
        return _scalar("An item of MODEL.MEMBERS", value, str)
    member: dict[str, Any] = {}
    for typed, entry in value.items():
        field = choose("member key", typed, ("ARCH", "CHECKPOINT", "MEAN", "STD"))
        if field in ("MEAN", "STD"):
            member[field] = [_scalar(field, number, float) for number in _items(field, entry)]
            if len(member[field]) not in (1, 3) or (field == "STD" and min(member[field]) <= 0):
                raise UserError(f"A member's MEAN and STD take one number or three, and STD is above 0: not {entry}.")
        else:
            member[field] = _scalar(field, entry, str)
    if "ARCH" not in member or ("MEAN" in member) != ("STD" in member):
        raise UserError(f"A member needs ARCH, and MEAN and STD together or not at all: {value}.")
    return member


def coerce(name: str, value: Any, key: Option) -> Any:
    if key.per_member:
        items = [AUTO if str(x).strip().lower() == AUTO else _scalar(name, x, float) for x in _items(name, value)]
        if not items:
            raise UserError(f"{name} has no value.")
        return key.check(items if len(items) > 1 else items[0], name)
    if key.item is dict:
        return [_member(item) for item in _items(name, value)]
    if name == "CORRUPTION.SEVERITY" and value == [""]:  # Marsden and Döbler's, for a data set that has none
        return [5]
    if key.item:
        items = [key.check(_scalar(name, item, key.item), name) for item in _items(name, value)]
        if not items and "CLASS" not in name:
            raise UserError(f"{name} is empty.")
        return items
    scalar = _scalar(name, value, type(key.default))
    is_blank = isinstance(scalar, str) and scalar.lower() in _NOTHING
    if is_blank and not name.startswith("DESC") and not key.choices:
        if key.default:
            raise UserError(f"{name} has no value.")
        return ""
    return key.check(scalar, name)
