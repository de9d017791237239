"""A submission's `manifest.json`. The schema in the archive is made from these types."""

from typing import Annotated, Literal, NotRequired, TypedDict

import msgspec
from msgspec import Meta


class Member(TypedDict):
    name: str
    weights_hash: str


class Entry(TypedDict):
    """One method with one set of hyperparameters. It also has `mean_<metric>`: in percent, over domains and seeds."""

    name: str
    track: str
    departures: list[str]
    runs: Annotated[
        list[Annotated[str, Meta(pattern="^runs/[0-9]+$")]],
        Meta(min_length=1, description="Folders in the archive, one per seed."),
    ]
    seeds: list[int]
    members: list[Member]
    row: Annotated[str, Meta(description="Markdown, in the form of Marsden and Döbler's benchmark table.")]
    note: NotRequired[Annotated[str, Meta(description="Any encoder, and why its seeds say little, if so.")]]
    tuning: NotRequired[Annotated[str, Meta(description="On what, by what rule and from how many trials, if tuned.")]]


class Manifest(TypedDict):
    """The manifest of a tta_plugins submission, format 1."""

    format: Literal[1]
    authors: str
    paper: str
    link: str
    venue: str
    entries: Annotated[list[Entry], Meta(min_length=1)]
    files: Annotated[
        dict[str, Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]],
        Meta(description="The SHA-256 of every other file in the archive."),
    ]


def schema() -> bytes:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return msgspec.json.format(msgspec.json.encode(dialect | msgspec.json.schema(Manifest)))
