"""ZeroSiam: entropy behind a learnt predictor, tied to the plain prediction (Chen et al., 2025, arXiv:2509.23183)."""

from typing import Any

from torch import Tensor, nn

from tta_plugins.core.features import FeatureMethod
from tta_plugins.core.losses import entropy, kl_divergence
from tta_plugins.core.optim import Optim
from tta_plugins.declarations import AUTO, option, register
from tta_plugins.models.anatomy import is_transformer


@register("zerosiam", "ZeroSiam", revision=2, vit_lr={2.5e-3: 5e-3})
class ZeroSiam(FeatureMethod):
    """Minimises the entropy behind a learnt predictor, tied to the plain prediction (Chen et al., 2025).

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, SGD at 2.5e-3.
        predictor_factor: The predictor's learning rate, as a multiple of the others'. "auto" is the published one.
        alignment_weight: Of the divergence between the two predictions.
    """

    predictor_factor: float | str = option("ZEROSIAM.PREDICTOR_LR_FACTOR", AUTO, low=0, per_member=True)
    alignment_weight = option("ZEROSIAM.ALPHA", 1.0, low=0)

    def __init__(self, model: nn.Module, optim: Optim = Optim("SGD", 2.5e-3, nesterov=False), **options: Any) -> None:
        super().__init__(model, **options)
        if isinstance(self.predictor_factor, str):
            self.predictor_factor = 1 if is_transformer(model) else 10
        self.train_with_predictor(optim, self.predictor_factor)

    def adapt(self, images: Tensor) -> Tensor:
        features, logits = self.embed(images)
        online, target = self.head(self.predictor(features)), logits.detach()
        alignment = kl_divergence(online, target) + kl_divergence(target, online)
        self.optimizer.minimise((entropy(online) + self.alignment_weight * alignment).mean())
        return target
