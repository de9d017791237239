"""COCA: a large and a small model learn from their joint prediction (Yi et al., 2025, arXiv:2506.23724)."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.ensemble import EnsembleMethod
from tta_plugins.core.losses import entropy
from tta_plugins.core.norm import norm_parameters, use_batch_statistics
from tta_plugins.core.optim import Optim
from tta_plugins.declarations import ENTROPY_MARGIN, register

ALIGNMENT_STEPS = 10
MOST_TEMPERATURE = 50  # from here on, only the anchor learns and predicts
LABEL_SMOOTHING = 0.2


@register("coca", "COCA", vit_lr={2.5e-4: 1e-3})
class COCA(EnsembleMethod):
    """A large and a small model learn from their joint prediction (Yi et al., 2025).

    The anchor is the member with the most parameters. Every other one has a temperature of its own. The members' logits
    come out scaled so that their mean is the joint prediction.

    Args:
        members: Two models or more. They are adapted in place.
        combine: How a call joins their outputs: "mean_logit", "mean_prob" or "vote".
        optim: The optimizer. By default, SGD at 2.5e-4.
        entropy_margin: An image counts as reliable if its entropy is under this multiple of ln(classes).
    """

    entropy_margin = ENTROPY_MARGIN
    least_members = 2
    depends_on_batch = True
    predicts_first = False

    def __init__(
        self, members: Iterable[nn.Module], optim: Optim = Optim("SGD", 2.5e-4, nesterov=False), **options: Any
    ) -> None:
        super().__init__(members, **options)
        self.members.requires_grad_(False)
        use_batch_statistics(self.members)
        rates = {weight: optim.on(member).lr for member in self.members for weight in norm_parameters(member)}
        self.optimizer = optim(rates, rates)
        sizes = [sum(weight.numel() for weight in member.parameters()) for member in self.members]
        self.anchor = max(reversed(range(len(sizes))), key=sizes.__getitem__)
        # The anchor's stays at 1, as its loss has no gradient.
        self.temperatures = nn.Parameter(torch.ones(len(sizes), 1, 1, device=self.optimizer.trained[0].device))
        self.aligner = Optim("Adam", 0.01)([self.temperatures])

    def _align(self, logits: Tensor) -> None:
        for _ in range(ALIGNMENT_STEPS):
            loss = ((logits / self.temperatures).exp() - logits[self.anchor].exp()).abs().mean((1, 2)).sum()
            if not loss.isfinite():  # logits above 88 overflow
                return
            self.aligner.minimise(loss)

    def _scaled(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Also the factor that brought the joint prediction's top logit to the anchor's."""
        temperatures = self.temperatures.detach().float()
        aligned = logits / temperatures.where(temperatures < MOST_TEMPERATURE, 1e6)
        factor = (aligned.mean(0).amax(1) / logits[self.anchor].amax(1)).mean().detach()
        return aligned / factor.abs(), factor.abs()

    def predict(self, images: Tensor) -> Tensor:
        return self._scaled(super().predict(images))[0]

    def loss(self, logits: Tensor, joint: Tensor, factor: Tensor) -> Tensor:
        taking_part = logits[self.temperatures.flatten() < MOST_TEMPERATURE]
        own = entropy(taking_part).mean(1).sum()
        if len(taking_part) == 1:
            return own
        shared = entropy(joint).mean()
        if (entropy(joint) < self.entropy_margin * math.log(joint.shape[1])).any():
            for member in taking_part:
                shared = shared + F.cross_entropy(member, joint.argmax(1), label_smoothing=LABEL_SMOOTHING)
        return own + 2 * factor * shared

    def adapt(self, images: Tensor) -> Tensor:
        logits = super().predict(images)
        self._align(logits.detach())
        scaled, factor = self._scaled(logits)
        self.optimizer.minimise(self.loss(logits, scaled.mean(0), factor))
        return scaled
