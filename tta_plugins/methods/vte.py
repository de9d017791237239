"""VTE: the mean feature of an image's most confident crops (Döbler et al., 2024, arXiv:2405.14977)."""

import torch
from torch import Tensor, nn

from tta_plugins.methods.parts.crops import SELECTION, CropMethod, by_confidence
from tta_plugins.methods.parts.shared_options import VIEWS


class VTE(CropMethod):
    options = {"views": VIEWS, "selection": SELECTION}
    leaves_frozen_weights = True

    def __init__(self, model: nn.Module, views: int = 64, selection: float = 0.1) -> None:
        super().__init__(model, views)
        self.selection = selection

    def answer(self, logits: Tensor) -> Tensor:
        """From those of one image's views. The head is linear, so the mean logits are those of the mean feature."""
        return logits[by_confidence(logits, self.selection)[0]].mean(0)

    def adapt(self, images: Tensor) -> Tensor:
        return torch.stack([self.answer(self.embed_views(image)[1]) for image in images])

    def predict(self, images: Tensor) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            return self.adapt(images)
