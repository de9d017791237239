"""Base classes of the methods that work on features: what a network's head is given."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.transforms import v2

from tta_plugins.core.export import ordinary_copy
from tta_plugins.core.losses import entropy
from tta_plugins.core.model_method import ModelMethod
from tta_plugins.core.norm import norm_parameters, use_batch_statistics
from tta_plugins.core.optim import Optim
from tta_plugins.declarations import option
from tta_plugins.errors import UserError
from tta_plugins.models.member import Member
from tta_plugins.models.zero_shot import require_zero_shot


class FeatureMethod(ModelMethod):
    """`width` is the number of features. With `needs_text_tower`, it refuses all but zero-shot models."""

    needs_text_tower = False

    def __init__(self, model: nn.Module, **options: Any) -> None:
        if self.needs_text_tower:
            require_zero_shot(model)
        super().__init__(model, **options)
        self.width, self.classes = self.model.head_sizes()

    def embed(self, images: Tensor, member: Member | None = None) -> tuple[Tensor, Tensor]:
        """Features and logits, from the model or from a copy of it."""
        features, logits = (member or self.model).features_and_logits(images)
        if features.shape[1:] != (self.width,):
            raise UserError(
                f"The head is given features of shape {tuple(features.shape[1:])}, and the last linear layer takes "
                f"{self.width}. Name the head: Member(network, head=NAME)."
            )
        return features.float(), logits.float()

    def head(self, features: Tensor) -> Tensor:
        return self.model.head(features).float()

    @torch.no_grad()
    def shifted_copy(self, shift: Tensor, images: Tensor) -> nn.Module:
        """An ordinary copy of the model whose head's bias, if it has one, holds a shift of the features."""
        copy = Member.of(ordinary_copy(self.model))
        head: Any = copy.head_layer(images)
        if getattr(head, "bias", None) is not None:
            head.bias.add_(head.weight @ shift.to(head.weight))
        return copy

    def train_with_predictor(self, optim: Optim, lr_factor: float) -> None:
        """The norm layers, on batch statistics, and a layer to put before the head, which at first changes nothing."""
        use_batch_statistics(self.model)
        with same_draws():
            self.predictor = nn.Linear(self.width, self.width, bias=False).to(self.model.mean.device)
        (weight,) = self.predictor.parameters()
        nn.init.eye_(weight)
        self.optimizer = optim([*norm_parameters(self.model), weight], {weight: lr_factor * optim.lr})


@contextmanager
def same_draws() -> Iterator[None]:
    """So that a method built twice starts alike, and building it leaves the stream's random numbers alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


_AT_ONCE = 64


def by_confidence(logits: Tensor, fraction: float) -> tuple[Tensor, Tensor]:
    """The places of that fraction of the views whose entropy is lowest, and of the others, each from the lowest."""
    order, kept = entropy(logits.detach()).argsort(), max(1, int(len(logits) * fraction))
    return order[:kept], order[kept:]


class CropMethod(FeatureMethod):
    """Answers each image from `views` views: the plain one, then random crops with a random flip."""

    views = option("TEST.N_AUGMENTATIONS", 64, low=1)
    selection = option("TPT.SELECTION_P", 0.1, above=0, high=1)
    depends_on_batch = False
    predicts_first = False  # each call draws views of its own

    @torch.no_grad()
    def embed_views(self, image: Tensor) -> tuple[Tensor, Tensor]:
        frames = [part.frame for part in self.model.modules() if isinstance(part, Member) and part.frame]
        plain = frames[0].apply(image[None])[0] if frames else image
        crop = v2.Compose([v2.RandomResizedCrop(plain.shape[1:]), v2.RandomHorizontalFlip()])
        views = torch.stack([plain, *(crop(image) for _ in range(self.views - 1))])
        features, logits = zip(*map(self.embed, views.split(_AT_ONCE)), strict=True)
        return torch.cat(features), torch.cat(logits)

    def predict(self, images: Tensor) -> Tensor:
        """As `adapt`, for a method that keeps nothing of an image."""
        with torch.random.fork_rng(devices=[]):
            return self.adapt(images)

    def answers_after_learning(self, batch_size: int) -> bool:
        return True
