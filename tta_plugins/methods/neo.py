"""NEO: features centred by their mean over the stream, with no gradient (Murphy et al., 2025, arXiv:2510.05635)."""

from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.methods.parts.features import FeatureMethod
from tta_plugins.methods.parts.norm_layers import use_statistics
from tta_plugins.options import Option


class NEO(FeatureMethod):
    """A batch enters the mean before it is predicted. With a `rate`, the mean is a moving one: NEO-Continual."""

    options = {"rate": Option("NEO.RATE", low=0, high=1)}
    depends_on_batch = False
    centre: Tensor

    def __init__(self, model: nn.Module, rate: float = 0.0) -> None:
        super().__init__(model)
        use_statistics(model, None)  # an earlier method may have switched them
        self.register_buffer("centre", torch.zeros(self.width, device=self.model.mean.device))
        self.rate, self.seen = rate, 0

    def predict(self, images: Tensor) -> Tensor:
        return self.head(self.embed(images)[0] - self.centre)

    @torch.no_grad()
    def adapt(self, images: Tensor) -> Tensor:
        features, _ = self.embed(images)
        self.seen += len(images)
        self.centre.lerp_(features.mean(0).to(self.centre), self.rate or len(images) / self.seen)
        return self.head(features - self.centre)

    def exported_networks(self, images: Tensor) -> list[nn.Module]:
        return [self.shifted_copy(-self.centre, images)]

    def get_extra_state(self) -> Any:
        return self.seen

    def set_extra_state(self, state: Any) -> None:
        self.seen = state
