"""ZeroSiam: entropy behind a learnt predictor, tied to the plain prediction (Chen et al., 2025, arXiv:2509.23183)."""

from torch import Tensor, nn

from tta_plugins.methods.parts.features import FeatureMethod
from tta_plugins.methods.parts.losses import entropy, kl_divergence
from tta_plugins.methods.parts.norm_layers import norm_parameters, use_batch_statistics
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.models.anatomy import is_transformer
from tta_plugins.options import AUTO, Option


class ZeroSiam(FeatureMethod):
    options = {
        "predictor_factor": Option("ZEROSIAM.PREDICTOR_LR_FACTOR", low=0, per_member=True),
        "alignment_weight": Option("ZEROSIAM.ALPHA", low=0),
    }
    resnet_and_vit_lr = (2.5e-3, 5e-3)

    def __init__(
        self,
        model: nn.Module,
        optim: Optim = Optim("SGD", 2.5e-3, nesterov=False),
        predictor_factor: float | str = AUTO,
        alignment_weight: float = 1.0,
    ) -> None:
        super().__init__(model)
        use_batch_statistics(model)
        if isinstance(predictor_factor, str):
            predictor_factor = 1 if is_transformer(model) else 10
        self.predictor, self.alignment_weight = self.identity_predictor(), alignment_weight
        rates = dict.fromkeys(self.predictor.parameters(), predictor_factor * optim.lr)
        self.optimizer = optim([*norm_parameters(model), *rates], rates)

    def adapt(self, images: Tensor) -> Tensor:
        features, logits = self.embed(images)
        online, target = self.head(self.predictor(features)), logits.detach()
        alignment = kl_divergence(online, target) + kl_divergence(target, online)
        self.optimizer.minimise((entropy(online) + self.alignment_weight * alignment).mean())
        return target
