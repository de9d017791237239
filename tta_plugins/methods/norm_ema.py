"""Stored BatchNorm statistics that follow the stream as a moving average, as in Marsden and Döbler's framework."""

import torch
from torch import Tensor, nn

from tta_plugins.methods.parts.norm_layers import tracking, warn_without_batch_norm
from tta_plugins.methods.source import Source


class NormEMA(Source):
    """A batch enters the statistics before it is predicted."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        warn_without_batch_norm(model, "norm_ema")

    def adapt(self, images: Tensor) -> Tensor:
        with torch.no_grad(), tracking(self.model):
            self.model(images)
        return super().adapt(images)
