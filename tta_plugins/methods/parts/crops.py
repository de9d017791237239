"""Many crops of one image, and the most confident of them."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.transforms import v2

from tta_plugins.methods.parts.features import FeatureMethod
from tta_plugins.methods.parts.losses import entropy
from tta_plugins.methods.parts.norm_layers import use_statistics
from tta_plugins.models.member import Member
from tta_plugins.options import Option

SELECTION = Option("TPT.SELECTION_P", above=0, high=1)
_AT_ONCE = 64


def by_confidence(logits: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The places of that share of the views whose entropy is lowest, and of the others, each from the lowest."""
    order, kept = entropy(logits.detach()).argsort(), max(1, int(len(logits) * share))
    return order[:kept], order[kept:]


class CropMethod(FeatureMethod):
    """Answers each image from `views` views: the plain one, then random crops with a random flip."""

    depends_on_batch = False

    def __init__(self, model: nn.Module, views: int) -> None:
        super().__init__(model)
        use_statistics(model, None)  # an earlier method may have switched them
        self.views = views

    @classmethod
    def takes_whole_images(cls, arguments: Mapping[str, Any]) -> bool:
        return arguments["views"] > 1

    @torch.no_grad()
    def embed_views(self, image: Tensor) -> tuple[Tensor, Tensor]:
        frames = [part.frame for part in self.model.modules() if isinstance(part, Member) and part.frame]
        plain = frames[0].apply(image[None])[0] if frames else image
        crop = v2.Compose([v2.RandomResizedCrop(plain.shape[1:]), v2.RandomHorizontalFlip()])
        views = torch.stack([plain, *(crop(image) for _ in range(self.views - 1))])
        features, logits = zip(*map(self.embed, views.split(_AT_ONCE)), strict=True)
        return torch.cat(features), torch.cat(logits)

    def answers_after_learning(self, batch_size: int) -> bool:
        return True

    def exported_networks(self, images: Tensor) -> list[nn.Module]:
        warnings.warn(f"{type(self).__name__} keeps no change to a weight, so the copy is unadapted.", stacklevel=1)
        return super().exported_networks(images)
