"""What `adapt` returns."""

from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from tta_plugins.compat.states import upgrade_monitor
from tta_plugins.errors import UserError
from tta_plugins.library.inputs import as_given, in_unit_range
from tta_plugins.library.joining import joined
from tta_plugins.methods.base import EnsembleMethod
from tta_plugins.methods.parts import refusals, voting
from tta_plugins.methods.parts.exporting import CALIBRATION_IMAGES
from tta_plugins.methods.wrappers.schedule import Schedule
from tta_plugins.models.member import Member
from tta_plugins.protocols import signs
from tta_plugins.protocols.monitor import Monitor

HEALTH_SPAN = 1024  # predictions


class Adapted(nn.Module):
    """Call it with a batch: it predicts, then learns. It returns logits, or scores under another `combine`."""

    def __init__(self, schedule: Schedule, unadapted: list[Member], several: bool, one_by_one: bool) -> None:
        super().__init__()
        self.schedule, self.unadapted = schedule, nn.ModuleList(unadapted)
        self.monitor = Monitor(HEALTH_SPAN, len(unadapted), schedule.method.combine)
        self.last_images: list[Tensor] = []  # for `export`, batch by batch
        self.several, self.one_by_one, self._collapsed = several, one_by_one, False
        self.eval()

    @property
    def method(self) -> EnsembleMethod:
        return self.schedule.method

    @property
    def _example(self) -> Member:
        return cast(Member, self.unadapted[0])

    def _source_logits(self, images: Tensor) -> Tensor:
        return torch.stack([member(images.to(self._example.mean)).float() for member in self.unadapted])

    def _keep_for_export(self, images: Tensor) -> None:
        alike = [part for part in self.last_images if part.shape[1:] == images.shape[1:]]
        self.last_images = [*alike, images[-CALIBRATION_IMAGES:].to(torch.float16, copy=True)]
        while sum(map(len, self.last_images[1:])) >= CALIBRATION_IMAGES:
            del self.last_images[0]

    @torch.no_grad()
    def _watch(self, images: Tensor, logits: Tensor) -> None:
        self.monitor.add(images, logits)
        self.monitor.compare_with(self._source_logits, least=16)
        if self.monitor.seen % signs.LEAST_TO_JUDGE < len(images):
            before, self._collapsed = self._collapsed, self.monitor.signs()["collapsed"]
            if self._collapsed and not before:
                self.monitor.warn_of_collapse("See health() and reset()")

    def forward(self, batch: Tensor) -> Tensor:
        with torch.inference_mode(False):
            images = in_unit_range(batch, self._example, is_first=not self.monitor.seen)
            if self.one_by_one:
                refusals.kind_of_batch(images)  # before any of them enters the window
                logits = torch.cat([self.schedule(image[None]) for image in images], dim=1)
            else:
                logits = self.schedule(images)
            self._watch(images, logits)
            self._keep_for_export(images)
        return voting.combine(logits, self.method.combine)

    def predict(self, batch: Tensor) -> Tensor:
        """As a call, without learning or remembering anything."""
        return voting.combine(
            self.schedule.predict(in_unit_range(batch, self._example, is_first=not self.monitor.seen)),
            self.method.combine,
        )

    def reset(self) -> None:
        """Return to the models as they were given."""
        self.schedule.reset()
        self.monitor.clear()
        self.last_images, self._collapsed = [], False

    @torch.no_grad()
    def health(self) -> dict[str, Any]:
        """Signs of trouble over the last 1,024 predictions, without labels. docs/health.md explains them."""
        self.monitor.compare_with(self._source_logits)
        return self.monitor.signs()

    def export(self) -> nn.Module:
        """An ordinary module for the same batches, with the adapted weights and the last 256 images' statistics.

        One model comes back as a copy of its own class. Several come back as one module that combines its `members`.
        """
        if not self.last_images:
            raise UserError("There is nothing to export yet: call the method on some batches first.")
        with torch.inference_mode(False), torch.no_grad():
            images = torch.cat([part.to(self._example.mean) for part in self.last_images])[-CALIBRATION_IMAGES:]
            networks = [cast(Member, member).network for member in self.method.exported_networks(images)]
            for network, member in zip(networks, self.unadapted, strict=True):
                as_given(network, member.get_submodule("network"))
            if not self.several:
                return networks[0]
            example = (images[:2] - self._example.mean) / self._example.std
            return joined(networks, [hasattr(network(example), "logits") for network in networks], self.method.combine)

    def train(self, mode: bool = True) -> Self:
        """The models stay in eval mode, so dropout is always off."""
        return super().train(False)

    def get_extra_state(self) -> Any:
        return list(self.last_images)

    def set_extra_state(self, state: Any) -> None:
        self.last_images = list(state)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        upgrade_monitor(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
