"""The types of those fields of a record that reports read. Any other field is passed over.

A field that is added here needs a default, since stored records lack it.
"""

from typing import Annotated, Any, TypeVar

from msgspec import UNSET, Meta, Struct, UnsetType

Item = TypeVar("Item")
NonEmpty = Annotated[list[Item], Meta(min_length=1)]


class Errors(Struct):
    mean_logit: float | None
    mean_prob: float | None
    vote: float | None


class Health(Struct):
    collapsed: bool
    changed: float | None = None
    confidence: float | None = None
    spread: float | None = None
    kappa: float | None = None
    source_confidence: float | None = None
    verdict: str = "unsure"


class Domain(Struct, kw_only=True):
    name: str
    severity: int
    round: int
    samples: int
    error: float | None
    errors: Errors
    member_errors: NonEmpty[float | None]
    diagnostics: dict[str, Any]
    health: Health | UnsetType = UNSET
    scores: dict[str, float] | UnsetType = UNSET


class Diagnostics(Struct):
    mean_member_error: float
    cross_entropy: float


class Split(Struct):
    error: float
    diagnostics: Diagnostics


class Epoch(Struct):
    epoch: int
    tuning: Split
    evaluation: Split


class BestEpoch(Struct):
    epoch: int
    error: float


class OfflineDomain(Struct):
    """What an offline run adds to a `Domain`."""

    source_error: float
    source_errors: dict[str, float]
    source_member_errors: NonEmpty[float]
    best_epoch: BestEpoch
    epochs: NonEmpty[Epoch]


class Member(Struct):
    name: str
    weights_hash: str
    published: bool
    parameters: int


class OpenSet(Struct):
    classes: list[str]
    share: float


class TimeLimit(Struct):
    speed: float
    cost: str


class Design(Struct):
    corruptions: NonEmpty[str]
    severities: NonEmpty[int]
    images: int
    rounds: int
    data: str
    open_set: OpenSet | UnsetType = UNSET


class Stream(Struct):
    fingerprint: str
    official_data: bool
    design: Design


class Passes(Struct):
    forward: float
    backward: float = 0.0


class Tuning(Struct):
    trials: int
    rule: str
    data: str
    values: dict[str, Any]
    changed: list[str]
    on_test_data: bool


class Format(Struct):
    format: int


class Record(Struct):
    name: str
    method: str
    revision: int
    earlier_revisions: list[int]
    dataset: str
    setting: str
    combine: str
    seed: int
    batch_size: int
    precision: str
    device: str
    mean_error: float | None
    seconds: float
    peak_memory_mb: float
    trained_parameters: int
    labels_used: int
    used_source_data: bool
    hyperparameters: dict[str, Any]
    members: NonEmpty[Member]
    stream: Stream
    domains: NonEmpty[Domain]
    used_source_labels: bool = False
    inputs: dict[str, Any] | UnsetType = UNSET
    passes: Passes | UnsetType = UNSET
    tuning: Tuning | UnsetType = UNSET
    time_limit: TimeLimit | UnsetType = UNSET
