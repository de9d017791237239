"""What `adapt` returns."""

import math
import warnings
from collections import OrderedDict
from collections.abc import Iterable
from copy import deepcopy
from typing import Any, cast

import torch
from torch import Tensor, nn

from tta_plugins.core.adapter import Adapter, Schedule
from tta_plugins.core.augment import in_one_size
from tta_plugins.core.ensemble import EnsembleMethod, PerMember, Unadapted
from tta_plugins.core.export import in_chunks, joined, ordinary_copy
from tta_plugins.core.kept import image_keys
from tta_plugins.core.monitor import WANTED_SAMPLES, Monitor
from tta_plugins.core.sample import Sample, are_typical
from tta_plugins.core.state import one_at_a_time, snapshot
from tta_plugins.errors import UserError
from tta_plugins.library.inputs import SetUp, as_given, in_unit_range
from tta_plugins.methods.norm import Source
from tta_plugins.metrics.health import LEAST_TO_JUDGE
from tta_plugins.models import filters
from tta_plugins.models.member import Member
from tta_plugins.utils.files import tensors_hash

HEALTH_SPAN = 1024  # predictions
_LABELLED_FRACTION = 0.25  # of a batch in `compare`: the stream's own images then decide its statistics
_LEAST_FOR_SOURCE = 8  # sampled images that wait for one pass of the unadapted members


def _as_labels(labels: Any, shape: torch.Size) -> Tensor:
    try:
        numbers = torch.as_tensor(labels).cpu()
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError("The labels must be class numbers, one for each image.") from error
    if numbers.shape[1:2] == (1,) and numbers.dim() > len(shape):  # as a model with one output is trained on
        numbers = numbers[:, 0]
    if numbers.shape != shape or (numbers.is_floating_point() and not ((numbers == 0) | (numbers == 1)).all()):
        given = f"{numbers.dtype}, {tuple(numbers.shape)}"
        raise UserError(f"The images need class numbers of shape {tuple(shape)}; not {given}.")
    if (numbers < 0).any():
        raise UserError("A label is not from 0 up.")
    return numbers.long()


def _weights_hash(members: Iterable[nn.Module]) -> str:
    return tensors_hash(value for member in members for value in member.state_dict().values())


class Adapted(Adapter):
    """A method on copies of someone's models. Call it with a batch: it predicts, then learns. Threads take turns.

    `reset`, `state_dict`, `load_state_dict` and `to` cover all that changes while it runs.
    """

    def __init__(
        self, method: EnsembleMethod, unadapted: Unadapted, schedule: Schedule, set_ups: list[SetUp], several: bool
    ) -> None:
        super().__init__(method, unadapted, schedule)
        self.set_ups = set_ups
        self.several = several  # whether the user gave a list, and so expects one module for all from `export`
        self.monitor = Monitor(HEALTH_SPAN, method)
        self.sample = Sample()
        self.models = _weights_hash(unadapted.members)
        self._batch_size = 64
        self._troubles: set[str] = set()  # those that it has warned of, and that still hold
        self.eval()

    def _admit_batch(self, batch: Tensor) -> Tensor:
        return self.admit(in_unit_range(batch, self.unadapted.members[0], is_first=not self.monitor.seen))

    def _admit_kept_images(self) -> None:
        """They may have come with a state, before any batch has shown what the models return."""
        for image, _ in (self.sample.items or self.monitor.waiting.items)[:1]:
            self.admit(image[None].to(self.unadapted.members[0].mean))

    def _classes(self, logits: Tensor, images: Tensor) -> Tensor:
        return self.method.task.as_outputs(self.method.as_scores(logits)[0], images).argmax(1)

    @one_at_a_time
    def forward(self, batch: Tensor) -> Tensor:
        """Predict the batch, and learn from it, also under `torch.no_grad()`.

        Args:
            batch: Images as the models take them, (images, channels, height, width), on the method's device.

        Returns:
            Logits of shape (images, classes), or a segmenter's (images, classes, height, width) at the images' size.
            Models that return probabilities get those back, and `combine` "mean_prob" and "vote" give scores.
        """
        images = self._admit_batch(batch)
        return self.method.as_outputs(self.step_and_watch(images), images)

    @one_at_a_time
    def step_and_watch(self, images: Tensor) -> Tensor:
        """As `step`, and `health` and `export` then know of these images."""
        logits = self.step(images)
        if self.monitor.task != self.method.task:
            self.monitor.clear(self.method.task)
        self.sample.add(images, self.monitor.seen, HEALTH_SPAN)
        self._batch_size = len(images)
        self.monitor.add(images, logits, self.unadapted, least=_LEAST_FOR_SOURCE)
        if self.monitor.seen % LEAST_TO_JUDGE < len(images):
            self._warn_of_new_troubles()
        return logits

    @one_at_a_time
    def predict(self, batch: Tensor) -> Tensor:
        """Answer the `batch` as a call does, without learning or remembering anything."""
        images = self._admit_batch(batch)
        return self.method.as_outputs(self.logits(images), images)

    @one_at_a_time
    def reset(self) -> None:
        """Return to the models as they were given."""
        super().reset()
        self.monitor.clear(self.method.task)
        self.sample.items = []
        self._troubles = set()

    def _warn_of_new_troubles(self) -> None:
        troubles = self.monitor.troubles()
        for name in troubles.keys() - self._troubles:
            warnings.warn(f"{troubles[name]} See health() and reset().", stacklevel=1)
        self._troubles = set(troubles)

    @one_at_a_time
    def health(self) -> dict[str, Any]:
        """Signs of trouble in the last 1,024 predictions, found without labels.

        Returns:
            `verdict`, which is "helps", "hurts" or "unsure". `changed`, the percentage of predictions that differ from
            the unadapted models', judged on `source_samples` of the `samples`. `confidence` and `source_confidence`,
            the mean probability of the predicted class in percent. `spread`, the effective number of predicted classes
            in percent of all. `kappa`, the members' agreement. `collapsed`, whether a few classes take nearly all.
            Under CLESP+ also `conditions`, the kinds of image that it tells apart, from the commonest. Each has its
            number as `condition`, its `share` in percent, and the candidates that it is `answered_by`.
        """
        self._admit_kept_images()
        self.monitor.top_up(self.sample.items)
        self.monitor.compare_with(self.unadapted)
        self._warn_of_new_troubles()
        conditions = self.method.describe_conditions()
        return self.monitor.metrics() | ({"conditions": conditions} if conditions else {})

    def _batch_of_the_stream(self, images: Tensor) -> Tensor:
        """Recent images that are like these, as many as the last batch had. Failing that, these themselves."""
        size = 1 if self.schedule.one_by_one else self._batch_size
        others = self.sample.typical(images, of=images) if self.sample.items else images
        if len(others) < min(size, len(images)):
            others = images
        return in_one_size([others[-size:]], images.shape[2:])

    def _classes_in_service(self, images: Tensor) -> Tensor:
        """Those that the images would get in the place of some of a batch of the stream. Nothing is learned."""
        others, state, answers = self._batch_of_the_stream(images), snapshot(self), []
        for few in images.split(math.ceil(_LABELLED_FRACTION * len(others))):
            batch = torch.cat([others[len(few) :], few])
            try:
                with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
                    torch.default_generator.manual_seed(0)
                    logits = self.step(batch)
            finally:
                self.load_state_dict(state)
            answers.append(self._classes(logits, batch)[-len(few) :])
        return torch.cat(answers).cpu()

    @one_at_a_time
    def compare(self, batch: Tensor, labels: Any) -> dict[str, Any]:
        """Score the adapted against the unadapted models on labelled images of the stream. Nothing is learned.

        Args:
            batch: Images as a call takes them, in any order.
            labels: A class number for each image, or for a segmenter a mask of the image's size, with 255 for the
                pixels that do not count. For a multi-label model, a 0 or a 1 for each output.

        Returns:
            `error` and `source_error` in percent (for a segmenter `miou` and `source_miou`), their `difference`, its
            95% `interval`, the number of `samples`, and a `verdict` that is "unsure" while the interval holds 0.
        """
        images = self._admit_batch(batch)
        keys = image_keys(images)
        order = sorted(range(len(images)), key=keys.__getitem__)  # the same whatever order they came in
        images = images[order]
        answers = [self._classes(self.unadapted(part), part) for part in in_chunks(images)]
        unadapted = torch.cat(answers).cpu()
        truth = _as_labels(labels, unadapted.shape)[order]
        classes = self.unadapted.members[0].count_classes(images[[0, -1]])
        adapted = self._classes_in_service(images)
        return self.method.task.compare(adapted.numpy(), unadapted.numpy(), truth.numpy(), classes)

    def _require_no_worse(self, members: list[Member], images: Tensor) -> None:
        """By its answers beside the unadapted ones on the stream's sample, and by those that the method gave."""
        exported = PerMember([Source(ordinary_copy(member)) for member in members], self.method.combine)
        judge = Monitor(len(images), exported, source_every=1)
        for part in in_chunks(images):
            judge.add(part, exported.predict(part), self.unadapted, least=1)
        self.monitor.compare_with(self.unadapted)
        of_export, of_method = judge.troubles(), self.monitor.troubles()
        if "hurts" in of_export and ("hurts" in of_method or "collapsed" in of_export):
            raise UserError(
                "The export would be worse than the unadapted models: by the label-free metrics, adapting hurts on "
                "this stream, as it does where the classes are uneven. Keep your model, or adapt it with clesp_plus."
            )

    def _sample_of(self, condition: int | None) -> Tensor:
        """The kept images of one condition, without outliers."""
        known = [each["condition"] for each in self.method.describe_conditions()]
        if condition is not None and condition not in known:
            raise UserError(f"There is no condition {condition}. health()['conditions'] has {known or 'none'}.")
        images = self.admit(self.sample.shuffled(self.unadapted.members[0].mean))
        conditions = self.method.conditions_of(images)
        wanted = next((each for each in known if each in conditions), conditions[0]) if condition is None else condition
        images = images[[place for place, each in enumerate(conditions) if each == wanted]]
        if not len(images):
            raise UserError(f"Condition {condition} has had too few images to export. Call the method on more of them.")
        return images[are_typical(images, images)]

    def _as_one_module(self, members: list[Member], images: Tensor) -> nn.Module:
        """Made of the users' own networks, for batches that are normalised as theirs are."""
        mean, std = members[0].mean, members[0].std
        gains = [vars(member.network).pop(filters.VIEW, None) for member in members]  # they all have the same
        plain = members[0].network
        if self.several:
            plain = joined(members, images[[0, -1]], self.method.combine)
        if gains[0] is not None:
            plain = nn.Sequential(OrderedDict(view=filters.as_layer(gains[0], mean, std), model=plain)).eval()
        for member, set_up in zip(members, self.set_ups, strict=True):
            as_given(member.network, set_up)
        return plain

    @one_at_a_time
    @torch.no_grad()
    def export(self, view: bool = True, condition: int | None = None) -> nn.Module:
        """An ordinary module for the same batches, with the adapted weights and the stream's statistics.

        Args:
            view: Whether CLESP+ may put a filter of the images before the model, as a first layer.
            condition: Under CLESP+, the number of one of `health()["conditions"]`. By default, the commonest.

        Returns:
            For one model a copy of its own class, which is under `.model` if there is a filter. For several, one
            module that combines its `members`. Its attribute `exported_as` is "source" if nothing changed.
        """
        if not self.sample.items:
            raise UserError("There is nothing to export yet: call the method on some batches first.")
        images = self._sample_of(condition)
        exported = self.method.export(images) if view else self.method.export_without_view(images)
        members = cast(list[Member], exported)
        is_source = _weights_hash(members) == self.models
        if not is_source and len(images) * self.method.task.watched_rows >= WANTED_SAMPLES:
            self._require_no_worse(members, images)
        plain = self._as_one_module(members, images)
        vars(plain)["exported_as"] = getattr(members[0], "exported_as", "source" if is_source else "adapted")
        return plain

    @one_at_a_time
    def state_dict(self, *args: Any, images: bool = False, **kwargs: Any) -> Any:  # type: ignore[override]
        """A copy, which later calls leave alone. Only with `images=True` does it hold single images' data."""
        state = super().state_dict(*args, images=images, **kwargs)
        return state if args or kwargs else deepcopy(state)

    def get_extra_state(self) -> Any:
        return super().get_extra_state() | {"models": self.models, "batch_size": self._batch_size}

    def set_extra_state(self, state: Any) -> None:
        if state["models"] != self.models:
            raise UserError(
                "This state was saved from other models than those given to `adapt`, and its weights would answer in "
                "their place. Load a state only beside the models that it began with."
            )
        super().set_extra_state(state)
        self._batch_size = state.get("batch_size", self._batch_size)
