"""SANTA: agreement with the source model, and contrast with its prototypes (Chakrabarty et al., TMLR 2023)."""

import torch
from torch import Tensor, nn

from tta_plugins.methods.parts.augment import cotta_view
from tta_plugins.methods.parts.averaging import frozen_copy
from tta_plugins.methods.parts.losses import cross_entropy
from tta_plugins.methods.parts.norm_layers import norm_parameters
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.methods.parts.prototypes import Labelled, PrototypeContrast
from tta_plugins.methods.parts.shared_options import CONTRAST_TEMPERATURE, PROJECTION_SIZE
from tta_plugins.options import Option


class SANTA(PrototypeContrast):
    options = {
        "anchor_weight": Option("SANTA.LAMBDA_CE_TRG", low=0),
        "contrast_weight": Option("SANTA.LAMBDA_CONT", low=0),
        "temperature": CONTRAST_TEMPERATURE,
        "projection": PROJECTION_SIZE,
    }

    def __init__(
        self,
        model: nn.Module,
        optim: Optim = Optim(),
        source: Labelled = (),
        anchor_weight: float = 1.0,
        contrast_weight: float = 1.0,
        temperature: float = 0.1,
        projection: int = 128,
    ) -> None:
        super().__init__(model, source, temperature, projection)
        self.anchor = frozen_copy(self.model)
        self.optimizer = optim([*norm_parameters(model), *self.projector.parameters()])
        self.anchor_weight, self.contrast_weight = anchor_weight, contrast_weight

    def adapt(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            anchored = self.anchor(images)
        (features, logits), (other_features, other_logits) = self.embed(images), self.embed(cotta_view(images))
        # The anchor is inside the logarithm.
        anchoring = (cross_entropy(anchored, logits) + cross_entropy(anchored, other_logits)).mean() / 2
        contrast = self.contrast(features, other_features)
        self.optimizer.minimise(self.anchor_weight * anchoring + self.contrast_weight * contrast)
        return logits
