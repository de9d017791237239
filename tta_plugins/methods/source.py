"""No adaptation: the model as it was trained."""

import torch
from torch import Tensor, nn

from tta_plugins.methods.base import ModelMethod
from tta_plugins.methods.parts.norm_layers import use_statistics


class Source(ModelMethod):
    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        use_statistics(model, None)  # an earlier method may have switched them

    def adapt(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            return self.model(images)

    def replayable(self, batch_size: int) -> bool:
        return True
