"""A run's `results.json`, as docs/records.md describes it. The types are of the fields that reports read."""

import json
import math
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from tta_plugins.data.registry import facts_of
from tta_plugins.declarations import Declaration, built_in
from tta_plugins.errors import explaining
from tta_plugins.migrate.records import upgrade_domains, upgraded_record
from tta_plugins.names import revision_of_run
from tta_plugins.records.predictions import mean_error

Item = TypeVar("Item")
NonEmpty = Annotated[list[Item], Meta(min_length=1)]


# A field that is added to these types needs a default, since stored records lack it. Any other field is passed over.
class _Errors(Struct):
    mean_logit: float | None
    mean_prob: float | None
    vote: float | None


class _Health(Struct):
    collapsed: bool
    changed: float | None = None
    confidence: float | None = None
    spread: float | None = None
    kappa: float | None = None
    source_confidence: float | None = None
    verdict: str = "unsure"


class _Domain(Struct, kw_only=True):
    name: str
    severity: int
    round: int
    samples: int
    error: float | None
    errors: _Errors
    member_errors: NonEmpty[float | None]
    diagnostics: dict[str, Any]
    health: _Health | UnsetType = UNSET
    scores: dict[str, float] | UnsetType = UNSET


class _Diagnostics(Struct):
    mean_member_error: float
    cross_entropy: float


class _Split(Struct):
    error: float
    diagnostics: _Diagnostics


class _Epoch(Struct):
    epoch: int
    tuning: _Split
    evaluation: _Split


class _BestEpoch(Struct):
    epoch: int
    error: float


class _OfflineDomain(Struct):
    """What an offline run adds to a `_Domain`."""

    source_error: float
    source_errors: dict[str, float]
    source_member_errors: NonEmpty[float]
    best_epoch: _BestEpoch
    epochs: NonEmpty[_Epoch]


class _SegmentedDomain(Struct):
    miou: float | None
    mious: _Errors
    member_mious: NonEmpty[float | None]
    class_ious: dict[str, list[float | None]]


class _Member(Struct):
    name: str
    weights_hash: str
    published: bool
    parameters: int


class _OpenSet(Struct):
    classes: list[str]
    share: float


class _TimeLimit(Struct):
    speed: float
    cost: str


class _Design(Struct):
    corruptions: NonEmpty[str]
    severities: NonEmpty[int]
    images: int
    rounds: int
    data: str
    open_set: _OpenSet | UnsetType = UNSET


class _Stream(Struct):
    fingerprint: str
    official_data: bool
    design: _Design


class _Passes(Struct):
    forward: float
    backward: float = 0.0


class _Tuning(Struct):
    trials: int
    rule: str
    data: str
    values: dict[str, Any]
    changed: list[str]
    on_test_data: bool


class _Record(Struct):
    format: int
    name: str
    title: str
    metric: Literal["error", "miou"]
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
    domains: NonEmpty[_Domain]
    used_source_labels: bool = False
    latex: str = ""
    parent: str = ""
    class_names: list[str] = []
    inputs: dict[str, Any] | UnsetType = UNSET
    passes: _Passes | UnsetType = UNSET
    tuning: _Tuning | UnsetType = UNSET
    time_limit: _TimeLimit | UnsetType = UNSET


FORMAT = 1
RESULTS, PREDICTIONS, CONFIG, LOG, LOCK = "results.json", "predictions.npz", "config.yaml", "log.txt", ".lock"
CHECKPOINT, VALUES, EXAMPLES = "checkpoint.pt", "values.csv", "examples"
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
Record = dict[str, Any]
_OF_DAMAGE = ValueError, msgspec.ValidationError, LookupError, TypeError, RecursionError, OverflowError


class Metric(NamedTuple):
    """What runs are ranked by. A domain has it as `<name>`, by rule as `<name>s`, and as `member_<name>s`."""

    name: str
    word: str
    heading: str
    sign: int  # 1 if lower is better, or else -1


METRICS = {"error": Metric("error", "error", "Error", 1), "miou": Metric("miou", "mIoU", "mIoU", -1)}


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"it holds {text}")
    return number


def parse(content: bytes, origin: str) -> Record:
    with explaining(f"{origin} is damaged", *_OF_DAMAGE):
        record = json.loads(content, parse_constant=_finite, parse_float=_finite)
        if msgspec.convert(record, dict[str, Any]).get("format", FORMAT) > FORMAT:
            raise ValueError(f"its format {record['format']} needs a newer release of tta_plugins")
        record = upgraded_record(record)
        msgspec.convert(record, _Record)
        if record["setting"] == "offline":
            msgspec.convert(record["domains"], list[_OfflineDomain])
        if record["metric"] == "miou":
            msgspec.convert(record["domains"], list[_SegmentedDomain])
        upgrade_domains(record)
        if any(record["combine"] not in domain["errors"] for domain in record["domains"]):
            raise ValueError("it has no errors under its own `combine`")
        if any(len(domain["member_errors"]) != len(record["members"]) for domain in record["domains"]):
            raise ValueError("its member errors do not match its members")
        figures = [[d["error"], *d["errors"].values(), *d["member_errors"]] for d in record["domains"]]
        if any(errors.count(None) not in (0, len(errors)) for errors in figures):
            raise ValueError("a domain has some of its errors and not others")
        for name in ("error", record["metric"]):
            mean, stated = mean_error([domain[name] for domain in record["domains"]]), record[f"mean_{name}"]
            if (mean is None) != (stated is None) or abs((mean or 0) - (stated or 0)) > 1e-6:
                raise ValueError(f"mean_{name} is {stated}, but its domains give {mean}")
    return record


def read(path: Path) -> Record:
    return parse(path.read_bytes(), str(path))


def revision_label(record: Record) -> str:
    revisions = [*record["earlier_revisions"], record["revision"]]
    return f"revision{'s' if len(revisions) > 1 else ''} {' and '.join(map(str, revisions))}"


def present_revision(record: Record) -> int:
    """Of its method, if that is built in."""
    declared, _ = built_in().get(record["method"], (Declaration(), ""))
    return revision_of_run(declared.revision, record["hyperparameters"])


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


def caveat(record: Record) -> str:
    """Why the run's figures cannot stand beside published ones, if so."""
    dataset = facts_of(record["dataset"])
    if not dataset.published:
        return dataset.caveat
    reasons = [] if record["stream"]["official_data"] else [f"the images are not the official {dataset.title}"]
    if not all(member["published"] for member in record["members"]):
        reasons.append("the weights are not the published ones")
    return f"Stand-in figures: {' and '.join(reasons)}." if reasons else ""
