"""What `adapt` returns."""

import math
import warnings
from collections import OrderedDict
from collections.abc import Iterable
from copy import deepcopy
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from tta_plugins import CLESPPlus
from tta_plugins.core import losses
from tta_plugins.core.adapter import Adapter, Schedule
from tta_plugins.core.augment import in_one_size
from tta_plugins.core.ensemble import EnsembleMethod, Unadapted
from tta_plugins.core.export import in_chunks, joined
from tta_plugins.core.monitor import WANTED_SAMPLES, Monitor
from tta_plugins.core.sample import Sample
from tta_plugins.core.state import image_keys, one_at_a_time, snapshot
from tta_plugins.errors import UserError
from tta_plugins.library.inputs import SetUp, as_given, in_unit_range, look_at
from tta_plugins.models import filters
from tta_plugins.models.member import Member, as_outputs
from tta_plugins.names import IGNORED
from tta_plugins.records.health import LEAST_TO_JUDGE, require_class_order
from tta_plugins.records.predictions import confusion_matrix, miou
from tta_plugins.utils.files import tensors_hash


def as_labels(labels: Any, shape: tuple[int, ...], classes: int) -> Tensor:
    """Class numbers, or a segmenter's masks."""
    try:
        numbers = torch.as_tensor(labels).cpu()
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError("The labels must be class numbers, one for each image.") from error
    if numbers.shape != shape or numbers.is_floating_point():
        raise UserError(f"The images need class numbers of shape {shape}; not {numbers.dtype}, {tuple(numbers.shape)}.")
    if ((numbers < 0) | (numbers.long() >= classes) & ((numbers != IGNORED) | (len(shape) == 1))).any():
        raise UserError(f"A label is not from 0 to {classes - 1}.")
    return numbers.long()


def paired_errors(wrong: Tensor, source_wrong: Tensor) -> dict[str, Any]:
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


def paired_mious(maps: Tensor, classes: int) -> dict[str, Any]:
    """Of the adapted answers, the unadapted ones and the masks, each (frames, pixels). The bootstrap draws frames."""
    frames, masks = maps.transpose(0, 1).numpy(), maps[2]
    matrices = np.array([[confusion_matrix(mask, each, classes) for each in both] for *both, mask in frames])
    drawn = np.random.default_rng(0).integers(len(masks), size=(200, len(masks)))
    ours, theirs = miou(matrices.sum(0))
    low, high = np.nanpercentile([np.subtract(*miou(matrices[rows].sum(0))) for rows in drawn], [2.5, 97.5]).tolist()
    verdict = "unsure" if len(masks) < 3 or low <= 0 <= high else "helps" if low > 0 else "hurts"
    scores = {"miou": float(ours), "source_miou": float(theirs), "difference": float(ours - theirs)}
    return {"samples": len(masks), **scores, "interval": (low, high), "verdict": verdict}


HEALTH_SPAN = 1024  # predictions
_LABELLED_FRACTION = 0.25  # of a batch in `compare`: the stream's own images then decide its statistics


def _weights_hash(members: Iterable[nn.Module]) -> str:
    return tensors_hash(value for member in members for value in member.state_dict().values())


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
        self.monitor, self.sample = Monitor(HEALTH_SPAN, method), Sample()
        self.models = _weights_hash(unadapted.members)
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
        self.sample.add(images, self.monitor.seen, HEALTH_SPAN)
        self._batch_size = len(images)
        self.monitor.add(images, logits)
        self.monitor.compare_with(self._source_logits, least=8)
        if self.monitor.seen % LEAST_TO_JUDGE < len(images):
            self._warn_of_new_troubles()

    @one_at_a_time
    def forward(self, batch: Tensor) -> Tensor:
        images = self._images(batch)
        logits = torch.cat([self.step(part) for part in images.split(1 if self.one_by_one else len(images))], dim=1)
        self._watch(images, logits)
        return as_outputs(self._scores(logits), images)

    @one_at_a_time
    def predict(self, batch: Tensor) -> Tensor:
        """As a call, without learning or remembering anything."""
        return as_outputs(self._scores(self.logits(self._images(batch))), batch)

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

    def _classes_in_service(self, images: Tensor, others: Tensor) -> Tensor:
        """Those that the images would get in the place of some of a batch of `others`. Nothing is learned."""
        state, answers = snapshot(self), []
        for few in images.split(math.ceil(_LABELLED_FRACTION * len(others))):
            try:
                with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
                    torch.default_generator.manual_seed(0)
                    logits = self.step(batch := torch.cat([others[len(few) :], few]))
            finally:
                self.load_state_dict(state)
            answers.append(self._scores(logits[:, -len(few) * logits.shape[1] // len(batch) :]).argmax(1))
        return torch.cat(answers).cpu()

    @one_at_a_time
    def compare(self, batch: Tensor, labels: Any) -> dict[str, Any]:
        """The adapted against the unadapted models on labelled images of the stream, in any order."""
        images = self._images(batch)
        order = sorted(range(len(images)), key=image_keys(images).__getitem__)  # whatever order they came in
        images, segments = images[order], self._sources[0].segments
        unadapted = torch.cat([self._scores(self._source_logits(part)).argmax(1) for part in in_chunks(images)]).cpu()
        classes = self._sources[0].count_classes(images[[0, -1]])
        labels = as_labels(labels, (len(images), *images.shape[2:] * segments), classes)[order].flatten()
        others = self.sample.typical(images, of=images) if self.sample.items else images
        size = 1 if self.one_by_one else self._batch_size
        others = others if len(others) >= min(size, len(images)) else images
        adapted = self._classes_in_service(images, in_one_size([others[-size:]], images.shape[2:]))
        if segments:
            return paired_mious(torch.stack([adapted, unadapted, labels]).view(3, len(images), -1), classes)
        require_class_order("compare", adapted.numpy(), labels.numpy(), "Number the labels as the models do.")
        return paired_errors(adapted != labels, unadapted != labels)

    def _require_no_worse(self, members: list[Member], images: Tensor) -> None:
        """By its answers beside the unadapted ones on the stream's sample, and by those that the method gave."""
        judge, exported = Monitor(len(images), self.method, source_every=1), Unadapted(members)
        judge.minds_order, judge.own_verdict = False, None
        for part in in_chunks(images):
            judge.add(part, exported(part))
        judge.compare_with(self._source_logits)
        self.monitor.compare_with(self._source_logits)
        if "hurts" in judge.troubles() and ("hurts" in self.monitor.troubles() or "collapsed" in judge.troubles()):
            raise UserError(
                "The export would be worse than the unadapted models: by the label-free metrics, adapting hurts on "
                "this stream, as it does where the classes are uneven. Keep your model, or adapt it with clesp_plus."
            )

    @one_at_a_time
    @torch.no_grad()
    def export(self, view: bool = True) -> nn.Module:
        """An ordinary module for the same batches, with the adapted weights and the stream's statistics.

        One model comes back as a copy of its own class, behind a first layer if CLESP+ does best on a `view`.
        Several come back as one module that combines its `members`. `exported_as` is "source" if nothing changed.
        """
        if not self.sample.items:
            raise UserError("There is nothing to export yet: call the method on some batches first.")
        self._look_at_models(images := self.sample.typical(self._sources[0].mean))  # they may have come with a state
        export: Any = self.method.export
        members = export(images, view=view) if isinstance(self.method, CLESPPlus) else export(images)
        is_source = _weights_hash(members) == self.models
        if not is_source and len(images) * self.monitor.each >= WANTED_SAMPLES:
            self._require_no_worse(members, images)
        networks, mean, std = [member.network for member in members], members[0].mean, members[0].std
        gain = [vars(network).pop(filters.VIEW, None) for network in networks][0]
        plain, as_probabilities = networks[0], [member.gives_probabilities for member in members]
        if self.several:
            plain = joined(networks, (images[[0, -1]] - mean) / std, as_probabilities, self.method.combine)
        if gain is not None:
            plain = nn.Sequential(OrderedDict(view=filters.as_layer(gain, mean, std), model=plain)).eval()
        for network, set_up in zip(networks, self.set_ups, strict=True):
            as_given(network, set_up)
        vars(plain)["exported_as"] = getattr(members[0], "exported_as", "source" if is_source else "adapted")
        return plain

    @one_at_a_time
    def state_dict(self, *args: Any, images: bool = False, **kwargs: Any) -> Any:  # type: ignore[override]
        """A copy, which later calls leave alone. Only with `images=True` does it hold images of the stream."""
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
