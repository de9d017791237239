"""Any method on any number of members."""

from collections.abc import Sequence
from typing import Any

from tta_plugins.errors import UserError
from tta_plugins.methods.base import EnsembleMethod, Method
from tta_plugins.methods.parts.construction import argument_defaults
from tta_plugins.methods.wrappers.per_member import PerMember
from tta_plugins.methods.wrappers.with_views import PerMemberWithViews


def require_one_per_member(method: type[Method], arguments: dict[str, Any], count: int) -> None:
    for name, option in method.options.items():
        if option.per_member and isinstance(given := arguments.get(name), list | tuple) and len(given) != count:
            raise UserError(f"{option.key} has {len(given)} values for {count} member(s). Give one, or one for each.")


def _of_member(method: type[Method], arguments: dict[str, Any], number: int) -> dict[str, Any]:
    per_member = [name for name, option in method.options.items() if option.per_member]
    return arguments | {
        name: arguments[name][number] for name in per_member if isinstance(arguments.get(name), list | tuple)
    }


def as_ensemble(
    method: Any, members: Sequence[Any], arguments: dict[str, Any], offered: dict[str, Any], add_views: bool = False
) -> EnsembleMethod:
    """Of the `offered` arguments, a constructor gets those that it names."""
    arguments = arguments | {name: value for name, value in offered.items() if name in argument_defaults(method)}
    require_one_per_member(method, arguments, len(members))
    if issubclass(method, EnsembleMethod):
        return method(members, **arguments)
    methods: list[Method] = []
    for number, member in enumerate(members):
        try:
            methods.append(method(member, **_of_member(method, arguments, number)))
        except UserError as error:
            raise UserError(f"{method.__name__} on {getattr(member, 'name', 'a member')}: {error}") from error
    return (PerMemberWithViews if add_views else PerMember)(methods)
