"""What a task is. A new one subclasses `Task` in a file of its own, and is entered in `registry.py`.

Reports and `verify` use tasks where there is no torch, so a task imports it only inside the functions that need it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from tta_plugins.metrics.scores import Columns, mean_error

if TYPE_CHECKING:
    from torch import Tensor

    from tta_plugins.data.batches import Samples
    from tta_plugins.data.dataset import Dataset
    from tta_plugins.tasks.answers import Answers, Destination


class Metric(NamedTuple):
    """What runs are ranked by. A domain has it as `<name>`, by rule as `<name>s`, and as `member_<name>s`."""

    name: str
    word: str  # in a sentence
    heading: str  # of a column
    sign: int  # 1 if lower is better, or else -1
    unit: str = "%"  # after a figure that has no heading


class Column(NamedTuple):
    """One array of `predictions.npz`."""

    dimensions: int = 1
    dtype: Any = None  # None: whole numbers, which are stored in the smallest type that holds them
    is_optional: bool = False
    is_per_domain: bool = False  # its first axis counts the domains, and not the images


EVERY_TASKS_COLUMNS = {
    "domain": Column(),  # a position in the record's list
    "index": Column(),  # of the image in its domain
    "label": Column(),
    "skipped": Column(dtype=np.uint8, is_optional=True),  # under a time limit
}


class Scoring(NamedTuple):
    """What a scorer is told of the run."""

    combine: str
    members: int
    classes: int
    has_raw_logits: bool = True  # False if a member returns probabilities, or their logarithms
    examples_of: Sequence[str] = ()  # the names of the classes, if the user has asked for pictures of the frames


class Scorer(ABC):
    """Scores one stretch of the stream, batch by batch. Only a scorer sees the labels."""

    def __init__(self, samples: Samples, scoring: Scoring) -> None:
        self.samples, self.scoring = samples, scoring
        self.done = 0  # images

    @abstractmethod
    def add(self, logits: Tensor, images: Tensor) -> None:
        """Score the next batch. `logits` are (members, rows, classes)."""

    @abstractmethod
    def columns(self) -> Columns:
        """All that was scored so far, with at least the task's own columns and `label`."""

    @abstractmethod
    def extend(self, part: Columns) -> None:
        """Go on from the `columns` of an interrupted run."""

    def running(self) -> dict[str, float]:
        """The metric so far, by its word, if there are labels."""
        return {}

    def write_pictures(  # noqa: B027
        self, folder: Path, titles: Sequence[str], logits: Tensor, images: Tensor, unadapted: Callable[[Tensor], Tensor]
    ) -> None:
        """Leave in the run's folder what shows the batch that `add` gets next. `titles` are those of the domains."""


@dataclass(frozen=True)
class Task(ABC):
    """What models answer, and how their answers are scored, stored and checked.

    Methods, losses and votes work on *rows* of logits, each of which picks one class. The task says what a row is:
    a whole image, or one of its pixels. It has no state that changes.
    """

    name: ClassVar[str]
    model_noun: ClassVar[str]  # as in "it needs a classifier"
    output_shape: ClassVar[str]  # of a model's logits, in words
    metric: ClassVar[Metric]
    columns: ClassVar[Mapping[str, Column]]
    domain_fields: ClassVar[Any] = dict[str, Any]  # the type of what it adds to a domain in the record

    hf_class: ClassVar[str] = ""  # the class of transformers that loads its models
    has_zero_shot_models: ClassVar[bool] = False  # whether CLIP and its kin can do it from class names alone
    resizes_images: ClassVar[bool] = False  # to the members' training size; otherwise each image keeps its own
    has_even_classes: ClassVar[bool] = False  # whether a method may presume that its rows' classes are about even
    configs: ClassVar[str] = "cfgs/folder"  # whose defaults `predict` takes
    writes_folder: ClassVar[bool] = False  # whether `predict` writes pictures beside its table
    questions: ClassVar[int] = 1  # that consecutive rows answer in turn, as a multi-label model's do
    watched_rows: ClassVar[int] = 1  # of each image, which stand for it in the label-free metrics

    # Models and methods

    @abstractmethod
    def takes(self, outputs: Tensor) -> bool:
        """Whether a model that returns this is one of the task's."""

    @abstractmethod
    def require_method(self, method: Any, name: str) -> None:
        """Refuse a method, or its class, that cannot do the task."""

    @abstractmethod
    def as_rows(self, outputs: Tensor, images: Tensor) -> Tensor:
        """A model's outputs for the images, as (rows, classes). Each image's rows lie together."""

    @abstractmethod
    def as_outputs(self, rows: Tensor, images: Tensor) -> Tensor:
        """The reverse: (..., rows, classes) become (..., images, classes), and any further axes of the task."""

    @abstractmethod
    def rows_per_image(self, images: Tensor) -> int: ...

    def logits_of(self, network: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """Run a network, and give its rows in float32."""
        return self.as_rows(network(images).float(), images)

    def at_image_size(self, outputs: Tensor, images: Tensor) -> Tensor:
        """A model's outputs in the shape of `as_outputs`, so that several can be stacked. torch.fx must trace it."""
        return outputs

    def mirrored_back(self, rows: Tensor, images: Tensor) -> Tensor:
        """From the (..., rows, classes) of the images' mirror images, those of the images."""
        return rows

    # Streams

    def has_setting(self, setting: str) -> bool:
        """Whether a stream of this `SETTING` can be made."""
        return True

    def require_stream(self, keys: Mapping[str, Any]) -> None:  # noqa: B027
        """Refuse a config whose stream the task does not have. `keys` are its values by their dotted names."""

    # Scores

    @abstractmethod
    def scorer(self, samples: Samples, scoring: Scoring) -> Scorer: ...

    @abstractmethod
    def summarise(self, columns: Columns, combine: str) -> dict[str, Any]:
        """One domain's entry in the record, from a scorer's columns."""

    @abstractmethod
    def compare(self, adapted: np.ndarray, unadapted: np.ndarray, labels: np.ndarray, classes: int) -> dict[str, Any]:
        """What the library's `compare` returns, from the predicted classes and the true ones, all of one shape."""

    @abstractmethod
    def answers(self, destination: Destination, by_label: bool = False) -> Answers:
        """What writes the answers of `predict`. `by_label` is for a multi-label model."""

    def collapse_threshold(self, classes: int) -> float:
        """The class concentration above which predictions have collapsed.

        By default, as when one class takes 93% of them among two, 45% among ten, or a third among a thousand.
        """
        return max(0.1, 1.5 / classes)

    def require_class_order(self, where: str, columns: Columns, combine: str, advice: str) -> None:  # noqa: B027
        """Refuse labels that seem to be numbered otherwise than the models' outputs."""

    # Records

    def stored(self, columns: Columns) -> Columns:
        """Those of a scorer's columns that `predictions.npz` holds, in its types."""
        kept = {name: column for name, column in self.columns.items() if name in columns}
        return {name: columns[name].astype(column.dtype or np.int64) for name, column in kept.items()}

    def of_domain(self, columns: Columns, rows: np.ndarray, number: int) -> Columns:
        """One domain's part of the columns. `rows` picks its images."""
        per_domain = [name for name, column in self.columns.items() if column.is_per_domain]
        return {name: values[number if name in per_domain else rows] for name, values in columns.items()}

    def record_fields(self, domains: Sequence[Mapping[str, Any]], class_names: list[str]) -> dict[str, Any]:
        """What it adds to a record beside the domains."""
        name = self.metric.name
        return {"metric": name, f"mean_{name}": mean_error([domain[name] for domain in domains])}

    def by_class(self, domain: Mapping[str, Any], combine: str) -> tuple[str, list[float | None]] | None:
        """The name of a score that a domain has for each class, and its values, for a table of the report."""
        return None

    def answer_lines(
        self, dataset: Dataset, domains: Sequence[Mapping[str, Any]], columns: Columns, combine: str
    ) -> list[list[Any]]:
        """The lines of `predictions.csv` for a user's own images. With none, there is no such file."""
        return []

    @abstractmethod
    def verify(self, record: Mapping[str, Any], columns: Columns) -> list[str]:
        """Refuse a record whose scores do not follow from the stored columns. Returns what cannot be checked."""
