"""What `adapt` returns."""

import itertools
import math
import warnings
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, cast

import torch
from torch import Tensor, nn

from tta_plugins.core import losses
from tta_plugins.core.adapter import Adapter, Schedule, one_at_a_time
from tta_plugins.core.augment import in_one_size
from tta_plugins.core.ensemble import EnsembleMethod, Unadapted
from tta_plugins.core.export import CALIBRATION_IMAGES, joined
from tta_plugins.core.monitor import Monitor
from tta_plugins.core.state import KeptImages, image_keys, snapshot
from tta_plugins.errors import UserError
from tta_plugins.library.inputs import SetUp, as_given, in_unit_range, look_at
from tta_plugins.models.member import Member
from tta_plugins.records.health import LEAST_TO_JUDGE, warn_of_permuted_labels
from tta_plugins.utils.files import tensors_hash

HEALTH_SPAN = 1024  # predictions
_LABELLED_FRACTION = 0.25  # of a batch in `compare`: the stream's own images then decide its statistics


class Adapted(Adapter):
    """Call it with a batch: it predicts, then learns. Threads take turns. docs/howto/library.md explains the rest."""

    def __init__(
        self,
        method: EnsembleMethod,
        unadapted: Unadapted,
        schedule: Schedule,
        set_ups: list[SetUp],
        several: bool,
        one_by_one: bool,
    ) -> None:
        super().__init__(method, unadapted, schedule)
        self.set_ups, self.several, self.one_by_one = set_ups, several, one_by_one
        self.monitor, self.sample = Monitor(HEALTH_SPAN, method), KeptImages()
        self.models = tensors_hash(value for each in unadapted.members for value in each.state_dict().values())
        self._batch_size, self._has_looked = 64, False
        self._troubles: set[str] = set()  # those that it has warned of, and that still hold
        self.eval()

    @property
    def _sources(self) -> list[Member]:
        return cast(list[Member], self.unadapted.members)

    def _look_at_models(self, images: Tensor) -> None:
        if not self._has_looked:
            look_at(self._sources, images)
            for source in self._sources:
                for member in self.method.modules():  # a method's teachers and anchors too
                    if isinstance(member, Member) and member.identity == source.identity:
                        member.gives_probabilities = source.gives_probabilities
            self._has_looked = True

    def _images(self, batch: Tensor) -> Tensor:
        images = in_unit_range(batch, self._sources[0], is_first=not self.monitor.seen)
        self._look_at_models(images)
        return images

    def _scores(self, logits: Tensor) -> Tensor:
        """Models that return probabilities get probabilities back."""
        scores = losses.combine(logits, self.method.combine)
        as_probabilities = self.method.combine == "mean_logit" and all(s.gives_probabilities for s in self._sources)
        return scores.softmax(1) if as_probabilities else scores

    def _source_logits(self, images: Tensor) -> Tensor:
        return self.unadapted(images.to(self._sources[0].mean))

    def _warn_of_new_troubles(self) -> None:
        troubles = self.monitor.troubles()
        for name in troubles.keys() - self._troubles:
            warnings.warn(f"{troubles[name]} See health() and reset().", stacklevel=1)
        self._troubles = set(troubles)

    def _watch(self, images: Tensor, logits: Tensor) -> None:
        kept = zip((image.half() for image in images), itertools.count(self.monitor.seen), strict=False)
        self.sample.items, self._batch_size = [*self.sample.items, *kept][-CALIBRATION_IMAGES:], len(images)
        self.monitor.add(images, logits)
        self.monitor.compare_with(self._source_logits, least=8)
        if self.monitor.seen % LEAST_TO_JUDGE < len(images):
            self._warn_of_new_troubles()

    @one_at_a_time
    def forward(self, batch: Tensor) -> Tensor:
        images = self._images(batch)
        logits = torch.cat([self.step(part) for part in images.split(1 if self.one_by_one else len(images))], dim=1)
        self._watch(images, logits)
        return self._scores(logits)

    @one_at_a_time
    def predict(self, batch: Tensor) -> Tensor:
        """As a call, without learning or remembering anything."""
        return self._scores(self.logits(self._images(batch)))

    @one_at_a_time
    def reset(self) -> None:
        """Return to the models as they were given."""
        super().reset()
        self.monitor.clear()
        self.sample.items, self._troubles = [], set()

    @one_at_a_time
    def health(self) -> dict[str, Any]:
        """Label-free metrics of the last 1,024 predictions, and a verdict. docs/health.md explains them."""
        self.monitor.top_up(self.sample.items)
        self.monitor.compare_with(self._source_logits)
        self._warn_of_new_troubles()
        return self.monitor.metrics()

    def _usual_images(self) -> Tensor:
        return in_one_size([image[None].to(self._sources[0].mean) for image, _ in self.sample.items])

    def _classes_in_service(self, images: Tensor, others: Tensor) -> Tensor:
        """Those that the images would get in the place of some of a batch of `others`. Nothing is learned."""
        state, answers = snapshot(self), []
        for few in images.split(math.ceil(_LABELLED_FRACTION * len(others))):
            try:
                with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
                    torch.default_generator.manual_seed(0)
                    logits = self.step(torch.cat([others[len(few) :], few]))
            finally:
                self.load_state_dict(state)
            answers.append(self._scores(logits[:, -len(few) :]).argmax(1))
        return torch.cat(answers).cpu()

    @one_at_a_time
    def compare(self, batch: Tensor, labels: Any) -> dict[str, Any]:
        """The errors of the adapted and the unadapted models on labelled images of the stream, in any order."""
        images = self._images(batch)
        order = sorted(range(len(images)), key=image_keys(images).__getitem__)  # whatever order they came in
        images = images[order]
        source_logits = torch.cat([self._source_logits(part) for part in images.split(64)], dim=1)
        unadapted = self._scores(source_logits).argmax(1).cpu()
        labels = _as_labels(labels, len(images), source_logits.shape[2])[order]
        others = (self._usual_images() if self.sample.items else images)[
            -(1 if self.one_by_one else self._batch_size) :
        ]
        adapted = self._classes_in_service(images, in_one_size([others], images.shape[2:]))
        warn_of_permuted_labels("compare", unadapted.numpy(), labels.numpy())
        return _paired_errors(adapted != labels, unadapted != labels)

    @one_at_a_time
    @torch.no_grad()
    def export(self) -> nn.Module:
        """An ordinary module for the same batches, with the adapted weights and the stream's statistics.

        One model comes back as a copy of its own class. Several come back as one module that combines its `members`.
        """
        if not self.sample.items:
            raise UserError("There is nothing to export yet: call the method on some batches first.")
        self._look_at_models(images := self._usual_images())  # they may have come with a state dict
        members = cast(list[Member], self.method.export(images))
        plain = networks = [member.network for member in members]
        if self.several:
            example = (images[[0, -1]] - members[0].mean) / members[0].std
            named = [hasattr(network(example), "logits") for network in networks]
            plain = [joined(networks, named, [m.gives_probabilities for m in members], self.method.combine)]
        for network, set_up in zip(networks, self.set_ups, strict=True):
            as_given(network, set_up)
        vars(plain[0])["exported_as"] = getattr(members[0], "exported_as", "adapted")
        return plain[0]

    @one_at_a_time
    def state_dict(self, *args: Any, images: bool = False, **kwargs: Any) -> Any:  # type: ignore[override]
        """A copy, which later calls leave alone. Only with `images=True` does it hold images of the stream."""
        state = super().state_dict(*args, images=images, **kwargs)
        return state if args or kwargs else deepcopy(state)

    @one_at_a_time
    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        return super().load_state_dict(state_dict, *args, **kwargs)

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


def _as_labels(labels: Any, count: int, classes: int) -> Tensor:
    try:
        numbers = torch.as_tensor(labels).cpu()
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError("The labels must be class numbers, one for each image.") from error
    if numbers.shape != (count,) or numbers.is_floating_point():
        raise UserError(f"{count} images need as many class numbers; not {numbers.dtype}, {tuple(numbers.shape)}.")
    if not 0 <= numbers.min() <= numbers.max() < classes:
        raise UserError(f"A label is not from 0 to {classes - 1}.")
    return numbers.long()


def _paired_errors(wrong: Tensor, source_wrong: Tensor) -> dict[str, Any]:
    """The 95% interval is Agresti and Min's (2005), which holds for few images and few disagreements."""
    spoiled, mended = int((wrong & ~source_wrong).sum()) + 0.5, int((source_wrong & ~wrong).sum()) + 0.5
    count = len(wrong) + 2
    centre = (spoiled - mended) / count
    margin = 1.96 * math.sqrt(spoiled + mended - count * centre**2) / count
    low, high = 100 * max(centre - margin, -1), 100 * min(centre + margin, 1)
    error, source_error = (100 * int(each.sum()) / len(each) for each in (wrong, source_wrong))
    return {
        "samples": len(wrong),
        "error": error,
        "source_error": source_error,
        "difference": error - source_error,
        "interval": (low, high),
        "verdict": "hurts" if low > 0 else "helps" if high < 0 else "unsure",
    }
