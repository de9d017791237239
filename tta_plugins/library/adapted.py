"""What `adapt` returns."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from tta_plugins.compat.states import upgrade_monitor
from tta_plugins.errors import UserError
from tta_plugins.library import comparing, recent
from tta_plugins.library.inputs import SetUp, as_given, in_unit_range, look_at
from tta_plugins.library.joining import joined
from tta_plugins.methods.base import EnsembleMethod
from tta_plugins.methods.parts import refusals, voting
from tta_plugins.methods.parts.state import without_inference_tensors
from tta_plugins.methods.wrappers.schedule import Schedule
from tta_plugins.models.member import Member
from tta_plugins.protocols import signs
from tta_plugins.protocols.mislabelling import warn_of_permuted_labels
from tta_plugins.protocols.monitor import Monitor
from tta_plugins.utils.locking import one_at_a_time

HEALTH_SPAN = 1024  # predictions


class Adapted(nn.Module):
    """Call it with a batch: it predicts, then learns. Threads take turns. docs/howto/library.md explains the rest."""

    def __init__(
        self, schedule: Schedule, unadapted: list[Member], set_ups: list[SetUp], several: bool, one_by_one: bool
    ) -> None:
        super().__init__()
        self.schedule, self.unadapted, self.set_ups = schedule, nn.ModuleList(unadapted), set_ups
        self.monitor = Monitor(HEALTH_SPAN, schedule.method)
        self.last_images: list[Tensor] = []  # batch by batch
        self.several, self.one_by_one, self._has_looked = several, one_by_one, False
        self._troubles: set[str] = set()  # those that it has warned of, and that still hold
        self.eval()

    @property
    def method(self) -> EnsembleMethod:
        return self.schedule.method

    @property
    def _sources(self) -> list[Member]:
        return cast(list[Member], list(self.unadapted))

    def _look_at_models(self, images: Tensor) -> None:
        refusals.kind_of_batch(images)
        look_at(self._sources, images)
        for source in self._sources:
            for member in self.method.modules():  # a method's teachers and anchors too
                if isinstance(member, Member) and member.identity == source.identity:
                    member.gives_probabilities = source.gives_probabilities
        self._has_looked = True

    def _images(self, batch: Tensor) -> Tensor:
        images = in_unit_range(batch, self._sources[0], is_first=not self.monitor.seen)
        if not self._has_looked:
            self._look_at_models(images)
        return images

    def _scores(self, logits: Tensor) -> Tensor:
        """Models that return probabilities get probabilities back."""
        scores = voting.combine(logits, self.method.combine)
        as_probabilities = self.method.combine == "mean_logit" and all(s.gives_probabilities for s in self._sources)
        return scores.softmax(1) if as_probabilities else scores

    def _source_logits(self, images: Tensor) -> Tensor:
        return torch.stack([member(images.to(member.mean)).float() for member in self._sources])

    def _warn_of_new_troubles(self) -> None:
        troubles = self.monitor.troubles()
        for name in troubles.keys() - self._troubles:
            warnings.warn(f"{troubles[name]} See health() and reset().", stacklevel=1)
        self._troubles = set(troubles)

    @torch.no_grad()
    def _watch(self, images: Tensor, logits: Tensor) -> None:
        self.last_images = recent.with_batch(self.last_images, images)
        self.monitor.add(images, logits)
        self.monitor.compare_with(self._source_logits, least=8)
        if self.monitor.seen % signs.LEAST_TO_JUDGE < len(images):
            self._warn_of_new_troubles()

    @one_at_a_time
    def forward(self, batch: Tensor) -> Tensor:
        with torch.inference_mode(False):
            images = self._images(batch)
            if self.one_by_one:
                refusals.kind_of_batch(images)  # before any of them enters the window
                logits = torch.cat([self.schedule(image[None]) for image in images], dim=1)
            else:
                logits = self.schedule(images)
            self._watch(images, logits)
        return self._scores(logits)

    @one_at_a_time
    def predict(self, batch: Tensor) -> Tensor:
        """As a call, without learning or remembering anything."""
        with torch.inference_mode(False):
            return self._scores(self.schedule.predict(self._images(batch)))

    @one_at_a_time
    def reset(self) -> None:
        """Return to the models as they were given."""
        self.schedule.reset()
        self.monitor.clear()
        self.last_images, self._troubles = [], set()

    @one_at_a_time
    @torch.no_grad()
    def health(self) -> dict[str, Any]:
        """Signs of trouble over the last 1,024 predictions, without labels. docs/health.md explains them."""
        self.monitor.top_up(self.last_images)
        self.monitor.compare_with(self._source_logits)
        self._warn_of_new_troubles()
        return self.monitor.signs()

    def _recent_images(self) -> Tensor:
        if not self.last_images:
            raise UserError("There is nothing to export yet: call the method on some batches first.")
        images = recent.usual_images(self.last_images, like=self._sources[0].mean)
        if not self._has_looked:  # the images came with a state dict
            self._look_at_models(images)
        return images

    @one_at_a_time
    def compare(self, batch: Tensor, labels: Any) -> dict[str, Any]:
        """The errors of the adapted and the unadapted models on labelled images of the stream, in any order."""
        with torch.inference_mode(False), torch.no_grad():
            images = self._images(batch)
            refusals.kind_of_batch(images)
            order = comparing.order_by_content(images)
            images = images[order]
            source_logits = torch.cat([self._source_logits(part) for part in images.split(64)], dim=1)
            unadapted = voting.combine(source_logits, self.method.combine).argmax(1).cpu()
            labels = comparing.as_labels(labels, len(images), source_logits.shape[2])[order]
            kept = self.last_images or [images[:64]]
            last_batch = recent.usual_images(kept, like=images)[-(1 if self.one_by_one else max(map(len, kept))) :]
            adapted = comparing.answers_in_service(self.schedule, images, last_batch)
        warn_of_permuted_labels("compare", unadapted.numpy(), labels.numpy())
        return comparing.paired_errors(adapted != labels, unadapted != labels)

    @one_at_a_time
    def export(self) -> nn.Module:
        """An ordinary module for the same batches, with the adapted weights and the last 256 images' statistics.

        One model comes back as a copy of its own class. Several come back as one module that combines its `members`.
        """
        with torch.inference_mode(False), torch.no_grad():
            images = self._recent_images()
            members = cast(list[Member], self.method.exported_networks(images))
            plain = networks = [member.network for member in members]
            if self.several:
                example = (images[[0, -1]] - members[0].mean) / members[0].std
                named = [hasattr(network(example), "logits") for network in networks]
                plain = [joined(networks, named, [m.gives_probabilities for m in members], self.method.combine)]
            for network, set_up in zip(networks, self.set_ups, strict=True):
                as_given(network, set_up)
        vars(plain[0])["exported_as"] = getattr(members[0], "exported_as", "adapted")
        return plain[0]

    def train(self, mode: bool = True) -> Self:
        """The models stay in eval mode, so dropout is always off."""
        return super().train(False)

    @one_at_a_time
    def state_dict(self, *args: Any, images: bool = True, **kwargs: Any) -> Any:  # type: ignore[override]
        """A copy, which later calls leave alone. With `images=False` it holds no image of the stream."""
        state = super().state_dict(*args, **kwargs)
        for name, module in self.named_modules() if not images else ():
            if emptied := getattr(module, "extra_state_without_images", None):
                state[kwargs.get("prefix", "") + f"{name}._extra_state".lstrip(".")] = emptied()
        return state if args or kwargs else deepcopy(state)

    @one_at_a_time
    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        with torch.inference_mode(False):
            return super().load_state_dict(without_inference_tensors(state_dict), *args, **kwargs)

    def get_extra_state(self) -> Any:
        return list(self.last_images)

    def extra_state_without_images(self) -> Any:
        return []

    def set_extra_state(self, state: Any) -> None:
        self.last_images = list(state)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        upgrade_monitor(state_dict, prefix)
        own = self.unadapted.state_dict(prefix=f"{prefix}unadapted.")
        saved = [(value, state_dict[name]) for name, value in own.items() if name in state_dict]
        if any(isinstance(ours, Tensor) and not ours.equal(theirs.to(ours)) for ours, theirs in saved):
            warnings.warn(
                "This state was saved from other models than those given to `adapt`, and its weights now answer in "
                "their place. reset() undoes that. Load a state only beside the models that it began with.",
                stacklevel=1,
            )
        state_dict.update({name: value for name, value in own.items() if name in state_dict})  # as reset() has them
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
