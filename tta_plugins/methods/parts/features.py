"""For methods that work on what a network's head is given."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.errors import UserError
from tta_plugins.methods.base import ModelMethod
from tta_plugins.methods.parts.exporting import ordinary_copy
from tta_plugins.methods.parts.refusals import require_floats
from tta_plugins.models.member import Member


class FeatureMethod(ModelMethod):
    model: Member

    def __init__(self, model: nn.Module) -> None:
        super().__init__(Member.of(model))
        self.width, self.classes = self.model.head_sizes()

    def embed(self, images: Tensor, member: Member | None = None) -> tuple[Tensor, Tensor]:
        """Features and logits, from the model or from a copy of it."""
        require_floats(images)  # the member would turn bytes into floats, unscaled
        features, logits = (member or self.model).features_and_logits(images)
        if features.shape[1:] != (self.width,):
            raise UserError(
                f"The head is given features of shape {tuple(features.shape[1:])}, and the last linear layer takes "
                f"{self.width}. Name the head: Member(network, head=NAME)."
            )
        return features.float(), logits.float()

    def head(self, features: Tensor) -> Tensor:
        return self.model.head(features.to(self.model.mean.dtype)).float()

    @torch.no_grad()
    def shifted_copy(self, shift: Tensor, images: Tensor) -> nn.Module:
        """An ordinary copy of the model whose head's bias holds a shift of the features."""
        copy = Member.of(ordinary_copy(self.model))
        head: Any = copy.head_layer(images)
        if getattr(head, "bias", None) is not None:
            head.bias.add_(head.weight @ shift.to(head.weight))
        else:
            warnings.warn("The head has no bias to hold the adaptation, so the copy is unadapted.", stacklevel=1)
        return copy

    def identity_predictor(self) -> nn.Linear:
        """A layer to put before the head, which at first changes nothing."""
        with same_draws():
            predictor = nn.Linear(self.width, self.width, bias=False)
        nn.init.eye_(predictor.weight)
        return predictor.to(self.model.mean.device)


@contextmanager
def same_draws() -> Iterator[None]:
    """So that a method built twice starts alike, and building it leaves the stream's random numbers alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
