"""T3A: class templates from the surest features, and no gradient (Iwasawa and Matsuo, NeurIPS 2021)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.export import ordinary_copy
from tta_plugins.core.features import FeatureMethod
from tta_plugins.core.kept import Table
from tta_plugins.core.losses import entropy
from tta_plugins.core.optim import without_autocast
from tta_plugins.declarations import option, register
from tta_plugins.errors import UserError
from tta_plugins.models.member import Member


class Supports(NamedTuple):
    images: int
    features: Tensor
    labels: Tensor
    entropies: Tensor


@register("t3a", "T3A")
class T3A(FeatureMethod):
    """Replaces the head by each class's mean feature, of the images that it was surest of (Iwasawa and Matsuo, 2021).

    The rows of the head's weight are the first features, and a batch joins them before it is answered.

    Args:
        model: A classifier with a linear head.
        supports_per_class: How many features each class keeps, or -1 for all.
    """

    supports_per_class = option("T3A.FILTER_K", 100, low=-1)
    depends_on_batch = False
    predicts_first = False

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        if not self.supports_per_class:
            raise UserError("T3A.FILTER_K must be at least 1, or -1 for all.")
        self.supports = Table(Supports)

    def _linear_head(self, member: Member, images: Tensor) -> nn.Linear:
        head = member.head_layer(images)
        if not isinstance(head, nn.Linear):
            raise UserError(f"T3A starts from the weight of a linear head, and this one is a {type(head).__name__}.")
        return head

    def _as_supports(self, features: Tensor) -> Supports:
        logits = self.head(features)
        return Supports(len(features), features, logits.argmax(1), entropy(logits))

    def _current(self, images: Tensor) -> Supports:
        if kept := self.supports.rows.get("kept"):
            return Supports(kept.images, *(each.to(images.device) for each in kept[1:]))
        weight, mask = self._linear_head(self.model, images).weight.float(), self.model.class_mask
        return self._as_supports(weight if mask is None else weight[mask])

    def _surest(self, supports: Supports) -> Supports:
        """Of each class."""
        order = supports.entropies.argsort(stable=True)
        order = order[supports.labels[order].argsort(stable=True)]
        labels = supports.labels[order]
        rank_in_class = torch.arange(len(labels), device=labels.device) - torch.searchsorted(labels, labels)
        kept = order if self.supports_per_class == -1 else order[rank_in_class < self.supports_per_class]
        return Supports(len(kept), *(each[kept] for each in supports[1:]))

    def _templates(self, images: Tensor) -> Tensor:
        """(classes, features), each of length 1."""
        _, features, labels, _ = self._current(images)
        return F.normalize(features.new_zeros(self.classes, self.width).index_add_(0, labels, F.normalize(features)))

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        features, _ = self.embed(images)
        with without_autocast(images):
            return features @ self._templates(images).T

    @torch.no_grad()
    def adapt(self, images: Tensor) -> Tensor:
        features, _ = self.embed(images)
        with without_autocast(images):
            old, new = self._current(images), self._as_supports(features)
            joined = (torch.cat(pair) for pair in zip(old[1:], new[1:], strict=True))
            self.supports.rows["kept"] = self._surest(Supports(old.images + new.images, *joined))
            return features @ self._templates(images).T

    @torch.no_grad()
    def export(self, images: Tensor) -> list[nn.Module]:
        copy = Member.of(ordinary_copy(self.model))
        head, mask = self._linear_head(copy, images), copy.class_mask
        head.weight[slice(None) if mask is None else mask] = self._templates(images).to(head.weight)
        if head.bias is not None:
            head.bias.zero_()
        return [copy]
