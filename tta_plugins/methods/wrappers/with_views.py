"""A control for CLESP+: any method, predicting from two filtered views as well."""

import torch
from torch import Tensor

from tta_plugins.methods.parts import views, voting
from tta_plugins.methods.wrappers.per_member import PerMember


class PerMemberWithViews(PerMember):
    """Learns from the images as given, exactly as `PerMember` does."""

    @torch.no_grad()
    def _other_views(self, images: Tensor) -> list[Tensor]:
        return [super().predict(views.smoothed(images, flip=True)), super().predict(views.despeckled(images))]

    @staticmethod
    def _merge(*per_view: Tensor) -> Tensor:
        logits = torch.stack(per_view)
        return views.merge(logits, voting.agreement(logits).mean(1))

    def adapt(self, images: Tensor) -> Tensor:
        others = self._other_views(images)
        return self._merge(super().adapt(images), *others)

    def predict(self, images: Tensor) -> Tensor:
        return self._merge(super().predict(images), *self._other_views(images))

    def answers_after_learning(self, batch_size: int) -> bool:
        return False  # the other views are predicted first
