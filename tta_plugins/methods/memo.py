"""MEMO: entropy of one image's mean prediction over its augmentations (Zhang et al., 2022, arXiv:2110.09506)."""

from functools import partial

import torch
from torch import Tensor, nn

from tta_plugins.methods.base import ModelMethod
from tta_plugins.methods.parts.augmix import augmix_views
from tta_plugins.methods.parts.losses import entropy
from tta_plugins.methods.parts.norm_layers import (
    blended_statistics,
    use_statistics,
)
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.methods.parts.shared_options import BATCH_SHARE, VIEWS


class MEMO(ModelMethod):
    """Predicts each image after learning from it. Its standard protocol also resets before each one."""

    options = {"views": VIEWS, "batch_share": BATCH_SHARE}
    depends_on_batch = False

    def __init__(
        self, model: nn.Module, optim: Optim = Optim("SGD", 5e-3), views: int = 32, batch_share: float = 0.1
    ) -> None:
        super().__init__(model)
        use_statistics(model, partial(blended_statistics, batch_share))
        self.optimizer = optim(model.parameters())
        self.views = views

    def predict(self, images: Tensor) -> Tensor:
        return torch.cat([self.model(image[None]) for image in images])

    def adapt(self, images: Tensor) -> Tensor:
        predictions = []
        for image in images:
            log_probs = self.model(augmix_views(image, self.views)).float().log_softmax(1)
            self.optimizer.minimise(entropy(log_probs.logsumexp(0)))
            with torch.no_grad():
                predictions.append(self.predict(image[None]))
        return torch.cat(predictions)

    def answers_after_learning(self, batch_size: int) -> bool:
        return batch_size == 1
