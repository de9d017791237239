"""NEO: features centred by their mean over the stream, with no gradient (Murphy et al., 2025, arXiv:2510.05635)."""

from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.core.features import FeatureMethod
from tta_plugins.core.state import keeping
from tta_plugins.declarations import option, register


@register("neo", "NEO", revision=2, variants={"neo_cont": "NEO-Continual"})
@keeping("seen")
class NEO(FeatureMethod):
    """Centres the features by their mean over the stream, which a batch enters first (Murphy et al., 2025).

    Args:
        model: A classifier with a linear head.
        rate: Above 0, the mean is a moving one with this weight for each batch: NEO-Continual.
    """

    rate = option("NEO.RATE", 0.0, low=0, high=1)
    depends_on_batch = False
    predicts_first = False

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self.centre = nn.Buffer(torch.zeros(self.width, device=self.model.mean.device))
        self.seen = 0

    def predict(self, images: Tensor) -> Tensor:
        return self.head(self.embed(images)[0] - self.centre)

    @torch.no_grad()
    def adapt(self, images: Tensor) -> Tensor:
        features, _ = self.embed(images)
        self.seen += len(images)
        self.centre.lerp_(features.mean(0).to(self.centre), self.rate or len(images) / self.seen)
        return self.head(features - self.centre)

    def export(self, images: Tensor) -> list[nn.Module]:
        return [self.shifted_copy(-self.centre, images)]
