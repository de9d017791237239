"""The published settings, and what in a run departs from one."""

from functools import cache
from importlib.resources import files

import msgspec

from tta_plugins.results import tracks
from tta_plugins.results.record import Record


class Figure(msgspec.Struct, forbid_unknown_fields=True):
    """One method's published errors."""

    mean: float
    tolerance: float = 0.7
    errors: list[float] = []  # by corruption, where known
    sources: list[str] = msgspec.field(default_factory=lambda: ["benchmark"])
    departure: str = ""  # of our implementation, which no key removes


class Setting(msgspec.Struct, forbid_unknown_fields=True):
    dataset: str
    members: list[str]  # names of its one model
    weights: str  # where they come from
    rows: dict[str, Figure]
    first: tuple[str, ...] = ("source", "norm")  # the rows that learn nothing, and so check the data and the weights


class Literature(msgspec.Struct):
    sources: dict[str, str]
    settings: dict[str, Setting]


@cache
def literature() -> Literature:
    return msgspec.yaml.decode(files(__package__).joinpath("figures.yaml").read_bytes(), type=Literature)


def citations(figures: list[Figure]) -> dict[str, str]:
    """By the name of each source that these use."""
    return {name: literature().sources[name] for figure in figures for name in figure.sources}


def departures(record: Record, setting: Setting) -> list[str]:
    """In the model, the data and the stream: all that the rows of one table share."""
    names = [member["name"] for member in record["members"]]
    found = []
    if len(names) > 1 or names[0] not in setting.members:
        found.append(f"model: {', '.join(names)}, not {setting.members[0]}")
    elif not record["members"][0]["published"]:
        found.append("weights or normalisation: not the published ones")
    if not record["stream"]["design"].get("shuffle"):
        found.append("order: the files' own, not shuffled")
    return found + tracks.stream_departures(record, f"{setting.dataset}-continual")
