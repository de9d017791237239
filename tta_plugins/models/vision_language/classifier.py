"""A vision-language model as an ordinary classifier."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.errors import UserError
from tta_plugins.models.member import Member


class TextTower(nn.Module):
    """From tokens to one feature per text."""

    @abstractmethod
    def tokens(self, texts: Sequence[str]) -> Tensor: ...

    @abstractmethod
    def token_embedding(self) -> nn.Module: ...


class ZeroShot(nn.Module):
    """Logit k is `scale` x the cosine between the image's feature and that of class k, plus `bias`.

    The text tower is left out, as only prompt tuning needs it again.
    """

    def __init__(
        self,
        image_tower: nn.Module,
        text_features: Tensor,
        scale: float,
        bias: float,
        names: Sequence[str],
        load_text_tower: Callable[[], TextTower],
    ) -> None:
        super().__init__()
        self.image_tower, self.scale, self.names, self.load_text_tower = image_tower, scale, names, load_text_tower
        self.head = nn.Linear(text_features.shape[1], len(text_features), device="meta")
        # Buffers, so that no method trains them. The weights follow from the prompts, and are not saved.
        del self.head.weight, self.head.bias
        self.head.register_buffer("weight", scale * text_features, persistent=False)
        self.head.register_buffer("bias", torch.full((len(text_features),), bias))

    @property
    def text_features(self) -> Tensor:
        return self.head.weight / self.scale

    def forward(self, images: Tensor) -> Tensor:
        features = F.normalize(self.image_tower(images).to(self.head.weight.dtype))
        with torch.autocast(images.device.type, enabled=False):  # 16 bits are too few for cosines x 100
            return self.head(features)


def zero_shot_members(model: nn.Module) -> list[Member]:
    return [part for part in model.modules() if isinstance(part, Member) and isinstance(part.network, ZeroShot)]


def require_zero_shot(model: nn.Module) -> ZeroShot:
    for part in model.modules():
        if isinstance(part, ZeroShot):
            return part
    raise UserError(
        "This method needs a vision-language member, which has a text tower, such as "
        "hf:google/siglip-base-patch16-224 or open_clip:ViT-B-16:openai."
    )
