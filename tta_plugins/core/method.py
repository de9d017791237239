"""What every method is: a module that predicts a batch, then learns from it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from tta_plugins.core import checks
from tta_plugins.core.construction import complete_constructor, set_options
from tta_plugins.core.export import with_statistics
from tta_plugins.core.state import Stateful, one_at_a_time, snapshot
from tta_plugins.declarations import Option
from tta_plugins.models.member import Member
from tta_plugins.tasks.registry import USUAL_TASK
from tta_plugins.tasks.task import Task


class Method(Stateful, ABC):
    """The base of all methods. Calling one with a batch of images in [0, 1] predicts it, and then learns from it.

    To write one, subclass `NormTuning`, `ModelMethod` or `EnsembleMethod`. This class lists all that a method may
    define. It must keep whatever changes in its `state_dict`: in parameters, buffers and optimizers, or through
    `get_extra_state`. Resets and resuming then work. Its constructor gets `optim`, `source` and `num_classes` if it
    has arguments of those names.

    Methods work on *rows* of logits, (rows, classes). A row is an image or, under a segmenter, one of its pixels.

    Args:
        options: Values for the attributes that the class declares with `option`.
    """

    # What it is called. `register` sets these.
    name: ClassVar[str] = ""  # in configs
    title: ClassVar[str] = ""  # as papers print it
    revision: ClassVar[int] = 1  # raise it when the same options give other predictions
    variants: ClassVar[Mapping[str, str]] = {}  # the titles of its configs in cfgs/methods, by their names

    # How a config sets it up
    options: ClassVar[Mapping[str, Option]] = {}  # the config keys of constructor arguments
    defaults: ClassVar[Mapping[str, Any]] = {}  # its own, for keys that all methods share
    unread_keys: ClassVar[tuple[str, ...]] = ()  # shared keys that it does not obey, and that a user may not set
    only_optimizer: ClassVar[str] = ""  # the one that it is defined over, if any
    vit_lr: ClassVar[Mapping[float, float]] = {}  # SGD's published rate for transformers, by that for ResNets
    needs_source_labels: ClassVar[bool] = False  # whether `source` gives pairs of images and labels

    # How it behaves
    segments: ClassVar[bool] = False  # whether it works on any rows: those of a segmenter, or multi-label ones
    learns_at_file_size: ClassVar[bool] = False  # whether it gets frames whole where a protocol shrinks them
    predicts_first: ClassVar[bool] = True  # whether `adapt` returns what `predict` would have
    depends_on_batch: bool | None = None  # whether `predict` answers otherwise among other images; None: find out
    least_images: int = 0  # that it must learn from before it answers otherwise than the unadapted models

    task: Task = USUAL_TASK  # that of its models, from the first batch on

    # What a method must define. `ModelMethod` and `EnsembleMethod` have all but `adapt`.

    @abstractmethod
    def adapt(self, images: Tensor) -> Tensor:
        """Predict logits for the batch, then learn from it. Gradients are enabled."""

    @abstractmethod
    def predict(self, images: Tensor) -> Tensor:
        """Predict logits without changing any state."""

    @abstractmethod
    def networks(self) -> list[nn.Module]:
        """The adapted networks, one per member."""

    # What a method may define

    @classmethod
    def needs_source(cls, arguments: Mapping[str, Any]) -> bool:
        """Whether the constructor, given these options, takes clean batches as `source`."""
        return cls.needs_source_labels

    @classmethod
    def check_config(cls, keys: Mapping[str, Any]) -> None:
        """Raise `UserError` for a config that it cannot follow. `keys` are the values by their dotted names."""

    def set_task(self, task: Task) -> None:
        """Called before the first batch is answered. Extend it to set up what depends on the task."""
        task.require_method(self, type(self).__name__)
        self.task = task

    def prepare(self, images: Tensor) -> None:
        """Called with the first batch of each shape, after `set_task`. It may try things, and must learn nothing."""

    def reset(self) -> None:
        """Return to the state that the constructor left."""
        self.load_state_dict(self._start)

    def answers_after_learning(self, batch_size: int) -> bool:
        """Whether `adapt` returns its final answer, so that `MODEL.EPISODIC` need not predict the batch again."""
        return False

    def networks_for_skipped_batches(self) -> list[nn.Module]:
        """Under a time limit, these answer in one plain pass the batches that come while the method is busy."""
        return self.networks()

    def verdict(self) -> str | None:
        """Its own judgement of whether adapting "helps" or "hurts", or "unsure". With None, `health` judges."""
        return None

    def describe_conditions(self) -> list[dict[str, Any]]:
        """For `health`, if it tells kinds of image apart: each one's number as `condition`, from the commonest."""
        return []

    def conditions_of(self, images: Tensor) -> list[int]:
        """That number for each image."""
        return [0] * len(images)

    def export(self, images: Tensor) -> list[nn.Module]:
        """Ordinary copies of `networks` that keep the adaptation, with statistics from these images of the stream."""
        return [with_statistics(network, images) for network in self.networks()]

    def export_without_view(self, images: Tensor) -> list[nn.Module]:
        """As `export`, for a method that would put a filter of the images before the networks, but without it."""
        return self.export(images)

    # What a method can use

    def logits_of(self, network: nn.Module, images: Tensor) -> Tensor:
        """The network's logits for the images as rows, in float32."""
        return self.task.logits_of(network, images)

    def log(self, **values: Tensor | float) -> None:
        """Report numbers of this step, or tensors to average. A run stores them, and `report` plots them."""
        for name, value in values.items():
            value = value.detach().float().mean() if isinstance(value, Tensor) else float(value)
            total, count = self._logged.get(name, (0.0, 0))
            self._logged[name] = total + value, count + 1

    # A batch's way in. A call, `tta_plugins.adapt` and a run all go through `admit`, then `predict_and_learn`.

    @one_at_a_time
    def forward(self, images: Tensor) -> Tensor:
        """Predict the batch, and learn from it. Returns scores as the models would: (images, classes, ...)."""
        images = self.admit(images)
        return self.as_outputs(self.predict_and_learn(images), images)

    @one_at_a_time
    def admit(self, images: Tensor) -> Tensor:
        """Check a batch, and return it in the models' type. A batch that is refused leaves no trace."""
        checks.require_images(images)
        checks.require_ownership(self)
        kind = (images.shape[1:], images.dtype, images.device)
        if kind not in self._admitted:  # the networks are tried once on each kind of batch
            task, dtype = checks.try_networks(self.networks(), images)
            if not self._admitted:
                self.set_task(task)
            self.prepare(images.to(dtype))
            self._admitted[kind] = dtype
        return images.to(self._admitted[kind], copy=images.is_inference())

    def predict_and_learn(self, images: Tensor) -> Tensor:
        """The logits of `adapt`, for a batch that was admitted."""
        with torch.enable_grad():
            return checks.finite(self.adapt(images).detach())

    def as_scores(self, logits: Tensor) -> tuple[Tensor, bool]:
        """For the rows of `adapt`: their scores, and whether those are logits. Probabilities come back as such."""
        if all(isinstance(network, Member) and network.gives_probabilities for network in self.networks()):
            return logits.softmax(1), False
        return logits, True

    def as_outputs(self, logits: Tensor, images: Tensor) -> Tensor:
        """What a call returns for the rows of `adapt`, in the shape that the models' own outputs have."""
        scores, are_logits = self.as_scores(logits)
        shown = [Member.of(network).outputs for network in self.networks()]
        if not all(each.have_a_sigmoid_each for each in shown):
            return self.task.as_outputs(scores, images)
        of_yes = scores.diff(dim=1) if are_logits else scores[:, 1:] / scores.sum(1, keepdim=True)
        outputs = self.task.as_outputs(of_yes, images)
        return outputs[:, 0] if shown[0].are_multi_label or shown[0].lack_class_axis else outputs

    # Its construction, and what it has logged

    def __init__(self, **options: Any) -> None:
        super().__init__()
        set_options(self, options)
        self._logged: dict[str, tuple[Any, int]] = {}  # by name, the sum and the number of the values
        self._admitted: dict[tuple, torch.dtype] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        complete_constructor(cls)

    @classmethod
    def _as_members(cls, models: Any) -> Any:
        """The constructor's first argument, with each model as a `Member`."""
        return Member.of(models) if isinstance(models, nn.Module) else models

    def _constructed(self) -> None:
        checks.take_ownership(self)
        self._start = snapshot(self.eval())

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        """`to` goes through this. What was noted for the old device or type no longer holds."""
        self._logged.clear()
        self._admitted.clear()
        return super()._apply(*args, **kwargs)

    def _take_logged(self) -> list[tuple[str, str, Any]]:
        """Since it was last asked: a member's number or "", a name, and the mean of the values of that name."""
        logged, self._logged = self._logged, {}
        return [("", name, total / count if count > 1 else total) for name, (total, count) in logged.items()]
