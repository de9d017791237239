"""A run's `results.json`, as docs/reference/records.md describes it. The types are of the fields that reports read."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict, TypeVar, cast

import msgspec
from msgspec import Meta

from tta_plugins.catalogue import BUILT_IN, revision_of_run
from tta_plugins.data.registry import facts_of
from tta_plugins.errors import explaining
from tta_plugins.metrics.scores import ByRule, mean_error
from tta_plugins.migrate.records import upgrade_domains, upgraded_record
from tta_plugins.tasks.registry import task_of_record

Item = TypeVar("Item")
NonEmpty = Annotated[list[Item], Meta(min_length=1)]


# A field that is added to these types must not be required, since stored records lack it. Others are passed over.
class _Health(TypedDict):
    collapsed: bool
    changed: NotRequired[float | None]
    confidence: NotRequired[float | None]
    spread: NotRequired[float | None]
    kappa: NotRequired[float | None]
    source_confidence: NotRequired[float | None]
    verdict: NotRequired[str]


class _Domain(TypedDict):
    name: str
    severity: int
    round: int
    samples: int
    error: float | None
    errors: ByRule
    member_errors: NonEmpty[float | None]
    diagnostics: dict[str, Any]
    health: NotRequired[_Health]
    scores: NotRequired[dict[str, float]]


class _Diagnostics(TypedDict):
    mean_member_error: float
    cross_entropy: float


class _Split(TypedDict):
    error: float
    diagnostics: _Diagnostics


class _Epoch(TypedDict):
    epoch: int
    tuning: _Split
    evaluation: _Split


class _BestEpoch(TypedDict):
    epoch: int
    error: float


class _OfflineDomain(TypedDict):
    """What an offline run adds to a `_Domain`."""

    source_error: float
    source_errors: dict[str, float]
    source_member_errors: NonEmpty[float]
    best_epoch: _BestEpoch
    epochs: NonEmpty[_Epoch]


class _Member(TypedDict):
    name: str
    weights_hash: str
    published: bool
    parameters: int


class _Encoder(TypedDict):
    name: str
    weights_hash: str


class _OpenSet(TypedDict):
    classes: list[str]
    share: float


class _TimeLimit(TypedDict):
    speed: float
    cost: str


class _Drift(TypedDict):
    level: str
    speed: int
    parts: int


class _Design(TypedDict):
    corruptions: NonEmpty[str]
    severities: NonEmpty[int]
    images: int
    rounds: int
    data: str
    subset: NotRequired[str]
    offset: NotRequired[int]
    dirichlet: NotRequired[float]
    open_set: NotRequired[_OpenSet]
    imbalance: NotRequired[float]
    drift: NotRequired[_Drift]


class _Stream(TypedDict):
    fingerprint: str
    official_data: bool
    design: _Design
    path: NotRequired[str]


class _Passes(TypedDict):
    forward: float
    backward: NotRequired[float]


class _Tuning(TypedDict):
    trials: int
    rule: str
    data: str
    values: dict[str, Any]
    changed: list[str]
    on_test_data: bool


class Record(TypedDict):
    format: int
    name: str
    title: str
    metric: str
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
    members: NonEmpty[_Member]
    stream: _Stream
    domains: NonEmpty[dict[str, Any]]  # each is a `_Domain`, with what the protocol and the task add
    classes: NotRequired[list[str]]
    used_source_labels: NotRequired[bool]
    encoder: NotRequired[_Encoder]
    latex: NotRequired[str]
    has_examples: NotRequired[bool]
    parent: NotRequired[str]
    class_names: NotRequired[list[str]]
    inputs: NotRequired[dict[str, Any]]
    passes: NotRequired[_Passes]
    tuning: NotRequired[_Tuning]
    time_limit: NotRequired[_TimeLimit]


FORMAT = 1
RESULTS, PREDICTIONS, CONFIG, LOG, LOCK = "results.json", "predictions.npz", "config.yaml", "log.txt", ".lock"
CHECKPOINT, VALUES = "checkpoint.pt", "values.csv"
# The fields that repeat a key of the config.
STATED_KEYS = {
    "method": "MODEL.ADAPTATION",
    "dataset": "CORRUPTION.DATASET",
    "setting": "SETTING",
    "combine": "MODEL.COMBINE",
    "seed": "RNG_SEED",
    "batch_size": "TEST.BATCH_SIZE",
}
REPLACED = ".replaced"  # and a number, after the name of a folder whose run was forced to run again
_OF_DAMAGE = ValueError, msgspec.ValidationError, LookupError, TypeError, RecursionError, OverflowError


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"it holds {text}")
    return number


def _require_types(content: dict[str, Any]) -> None:
    msgspec.convert(content, Record)
    kinds = [_Domain, task_of_record(content).domain_fields]
    for kind in [*kinds, _OfflineDomain] if content["setting"] == "offline" else kinds:
        msgspec.convert(content["domains"], list[kind])  # type: ignore[valid-type]


def _require_consistent(content: dict[str, Any]) -> None:
    for domain in content["domains"]:
        if content["combine"] not in domain["errors"]:
            raise ValueError("it has no errors under its own `combine`")
        if len(domain["member_errors"]) != len(content["members"]):
            raise ValueError("its member errors do not match its members")
        errors = [domain["error"], *domain["errors"].values(), *domain["member_errors"]]
        if errors.count(None) not in (0, len(errors)):
            raise ValueError("a domain has some of its errors and not others")
    for name in ("error", content["metric"]):
        mean, stated = mean_error([domain[name] for domain in content["domains"]]), content[f"mean_{name}"]
        if (mean is None) != (stated is None) or abs((mean or 0) - (stated or 0)) > 1e-6:
            raise ValueError(f"mean_{name} is {stated}, but its domains give {mean}")


def parse(text: bytes, origin: str) -> Record:
    with explaining(f"{origin} is damaged", *_OF_DAMAGE):
        content = msgspec.convert(json.loads(text, parse_constant=_finite, parse_float=_finite), dict[str, Any])
        if content.get("format", FORMAT) > FORMAT:
            raise ValueError(f"its format {content['format']} needs a newer release of tta_plugins")
        content = upgraded_record(content)
        _require_types(content)
        upgrade_domains(content)
        _require_consistent(content)
    return cast(Record, content)


def read(path: Path) -> Record:
    return parse(path.read_bytes(), str(path))


def revision_label(record: Record) -> str:
    revisions = [*record["earlier_revisions"], record["revision"]]
    return f"revision{'s' if len(revisions) > 1 else ''} {' and '.join(map(str, revisions))}"


def present_revision(record: Record) -> int:
    """Of its method, if that is built in."""
    entry = BUILT_IN.get(record["method"])
    return revision_of_run(entry.revision if entry else 1, record["hyperparameters"])


def revision_mark(record: Record) -> str:
    """To put after its name, unless it is of the method's present revision."""
    outdated = record["earlier_revisions"] or record["revision"] < present_revision(record)
    return f" ({revision_label(record)})" if outdated else ""


def method_notes(record: Record) -> list[str]:
    """What a reader of its error should know of the run."""
    notes = []
    if all(domain.get("steps") == 0 for domain in record["domains"]):
        notes.append("It never took a step, so it learned nothing.")
    if record["hyperparameters"].get("CLESP.BN") == "frozen":
        notes.append("As in its paper, it keeps BatchNorm's stored statistics. The baselines gain most from new ones.")
    return notes


def caveat(record: Mapping[str, Any]) -> str:
    """Why the run's figures cannot stand beside published ones, if so."""
    dataset = facts_of(record["dataset"])
    if not dataset.published:
        return dataset.caveat
    reasons = [] if record["stream"]["official_data"] else [f"the images are not the official {dataset.title}"]
    if not all(member["published"] for member in record["members"]):
        reasons.append("the weights are not the published ones")
    return f"Stand-in figures: {' and '.join(reasons)}." if reasons else ""
