"""Matching the data's classes to the members' outputs by name, and refusing an order that cannot be known."""

import re
from collections.abc import Sequence

from tta_plugins.data.listing import in_number_order
from tta_plugins.errors import UserError
from tta_plugins.models.member import Member
from tta_plugins.names import name_key


def _places(names: Sequence[str], member: Member) -> list[int | None]:
    """For each name, the one output that the member calls so. "tabby, tabby cat" answers to either name."""
    by_name: dict[str, set[int]] = {}
    for place, own in enumerate(member.class_names):
        for spelling in (own, *own.split(",")):
            by_name.setdefault(name_key(spelling), set()).add(place)
    return [min(found) if len(found := by_name.get(name_key(name), set())) == 1 else None for name in names]


def _all_named(places: list[int | None]) -> bool:
    return bool(places) and None not in places and len(set(places)) == len(places)


def with_unused_classes(names: Sequence[str], members: Sequence[Member]) -> list[str]:
    """All the classes of a member that names these among others, or else none."""
    for member in members:
        if _all_named(places := _places(names, member)) and len(places) < len(member.class_names):
            spelled = dict(zip(places, names, strict=True))
            whole = [spelled.get(place, own) for place, own in enumerate(member.class_names)]
            return [name if whole.count(name) == 1 else f"{name} ({place})" for place, name in enumerate(whole)]
    return []


def match_by_name(names: Sequence[str], member: Member, is_stated: bool) -> list[str]:
    """Put the member's outputs in the order of the data's classes, where both have names. Returns lines for the log."""
    present = range(len(member.class_names)) if member.class_mask is None else member.class_mask.tolist()
    if len(names) != len(present):
        return []
    places = _places(names, member)
    moved = [name for name, place, now in zip(names, places, present, strict=True) if place not in (now, None)]
    if moved and _all_named(places):
        member.set_class_mask([place for place in places if place is not None])
        member.marks.append(f"order {places}")
        return [f"{member.name} has its classes in another order than the data, so they are matched by name."]
    if moved and not is_stated:
        raise UserError(
            f"{member.name} has '{moved[0]}' in another place than the data has, and not all names match. Rename the "
            "folders, or list them in the member's order in CORRUPTION.CLASSES."
        )
    return []


def require_known_order(names: Sequence[str], members: Sequence[Member]) -> None:
    """For class folders whose order the user has not stated."""
    unsure = [member for member in members if not member.prompts_hash and not _all_named(_places(names, member))]
    if unsure and list(names) != in_number_order(names):
        raise UserError(
            f"The class folders are numbered, and {unsure[0].name} may count them by number, or as text as "
            f"torchvision's ImageFolder does ({', '.join(names[:12])}). Give their order in CORRUPTION.CLASSES."
        )


def require_domains(domains: Sequence[str], classes: int, members: Sequence[Member]) -> None:
    """For folders without labels that the user has not named as domains."""
    named = any(_all_named(_places(domains, member)) for member in members)
    numbered = all(re.fullmatch(r"n?\d+", name) for name in domains)
    if len(domains) > 1 and (len(domains) == classes or named or numbered):
        raise UserError(
            f"The {len(domains)} folders in DATA_DIR look like classes. If so, put them in one domain's folder, as in "
            "DATA_DIR/<domain>/<class>/<image>. If they are domains without labels, name them in CORRUPTION.TYPE."
        )
