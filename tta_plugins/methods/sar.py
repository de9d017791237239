"""SAR: sharpness-aware entropy minimisation on reliable samples, with recovery (Niu et al., 2023, arXiv:2302.12400)."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.core.averaging import RunningMean, overwrite
from tta_plugins.core.losses import entropy
from tta_plugins.core.model_method import ModelMethod
from tta_plugins.core.norm import below_top_layers, norm_parameters, use_batch_statistics
from tta_plugins.core.optim import Optim
from tta_plugins.declarations import ENTROPY_MARGIN, FREEZE_TOP_LAYERS, option, register
from tta_plugins.errors import UserError

RADIUS = 0.05


@register("sar", "SAR", revision=3, vit_lr={2.5e-4: 1e-3})
class SAR(ModelMethod):
    """Sharpness-aware entropy minimisation on reliable images, with a reset at a collapse (Niu et al., 2023).

    Args:
        model: It is adapted in place.
        optim: SGD, by default at 1e-3. Its momentum is never Nesterov's.
        entropy_margin: An image counts as reliable if its entropy is under this multiple of ln(classes).
        recovery: It resets when the running mean of its loss falls under this.
        freeze_top_layers: Whether a ResNet's last stage, or a ViT's last three blocks and final norm, stay frozen.
    """

    entropy_margin = ENTROPY_MARGIN
    recovery = option("SAR.RESET_CONSTANT_EM", 0.2, low=0)
    freeze_top_layers = FREEZE_TOP_LAYERS
    only_optimizer = "SGD"  # whatever a config names, as in Marsden and Döbler's code
    unread_keys = ("OPTIM.NESTEROV",)

    def __init__(self, model: nn.Module, optim: Optim = Optim("SGD"), **options: Any) -> None:
        super().__init__(model, **options)
        if optim.method != "SGD":
            raise UserError(f"SAR is defined over SGD, not {optim.method}.")
        use_batch_statistics(model)
        trained = below_top_layers(model) if self.freeze_top_layers else norm_parameters(model)
        self.optimizer = replace(optim.on(model), nesterov=False)(trained)
        self.mean_loss = RunningMean()

    @torch.no_grad()
    def _climb(self) -> None:
        """Move to the worst weights nearby, to first order."""
        gradients = {weight: weight.grad for weight in self.optimizer.trained if weight.grad is not None}
        length = torch.stack([gradient.norm() for gradient in gradients.values()]).norm()
        for weight, gradient in gradients.items():
            weight.add_(gradient * (RADIUS / (length + 1e-12)))

    def adapt(self, images: Tensor) -> Tensor:
        logits = self.model(images)
        margin = self.entropy_margin * math.log(logits.shape[1])
        entropies = entropy(logits)
        reliable = entropies < margin
        self.log(kept=reliable)
        if not reliable.any():
            return logits
        self.optimizer.backward(entropies[reliable].mean())
        start = [weight.detach().clone() for weight in self.optimizer.trained]
        self._climb()
        nearby = entropy(self.model(images))[reliable]
        loss = nearby[nearby < margin].mean()
        self.optimizer.backward(loss)
        overwrite(self.optimizer.trained, start)
        if (nearby < margin).any():
            self.optimizer.apply_gradients(loss)
            self.log(loss=loss)
            if self.mean_loss.update(loss, rate=0.1) < self.recovery:
                self.reset()
        return logits
