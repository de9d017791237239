"""DeYO: entropy of the samples whose prediction depends on shape (Lee et al., 2024, arXiv:2403.07366)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.errors import UserError
from tta_plugins.methods.parts.losses import entropy
from tta_plugins.methods.parts.norm_layers import in_top_layers
from tta_plugins.methods.parts.norm_tuning import NormTuning
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.methods.parts.shared_options import ENTROPY_MARGIN, FREEZE_TOP_LAYERS
from tta_plugins.options import Option


def shuffle_patches(images: Tensor, per_side: int) -> Tensor:
    count, _, height, width = images.shape
    if min(height, width) < per_side:
        raise UserError(f"DEYO.PATCH_LEN {per_side} is more than images of {height}x{width} pixels allow.")
    patch = (height // per_side, width // per_side)
    whole = (patch[0] * per_side, patch[1] * per_side)
    patches = F.unfold(F.interpolate(images, whole, mode="bilinear", antialias=True), patch, stride=patch)
    order = torch.rand(count, 1, per_side**2, device=images.device).argsort(2)
    shuffled = F.fold(patches.gather(2, order.expand_as(patches)), whole, patch, stride=patch)
    return F.interpolate(shuffled, (height, width), mode="bilinear")


class DeYO(NormTuning):
    options = {
        "entropy_cut": Option("DEYO.MARGIN", above=0),
        "entropy_margin": ENTROPY_MARGIN,
        "least_drop": Option("DEYO.PLPD", low=-1, high=1),
        "weigh_entropy": Option("DEYO.REWEIGHT_ENT"),
        "weigh_drop": Option("DEYO.REWEIGHT_PLPD"),
        "destruction": Option("DEYO.AUG_TYPE", choices=("patch",)),
        "patches": Option("DEYO.PATCH_LEN", low=2),
        "freeze_top_layers": FREEZE_TOP_LAYERS,
    }
    leaves_frozen_weights = True
    resnet_and_vit_lr = (2.5e-4, 1e-3)

    def __init__(
        self,
        model: nn.Module,
        optim: Optim = Optim(),
        entropy_cut: float = 0.5,
        entropy_margin: float = 0.4,
        least_drop: float = 0.2,
        weigh_entropy: bool = True,
        weigh_drop: bool = True,
        destruction: str = "patch",
        patches: int = 4,
        freeze_top_layers: bool = True,
    ) -> None:
        self.freeze_top_layers = freeze_top_layers  # the base class asks `leaves_alone`
        super().__init__(model, optim)
        self.entropy_cut, self.entropy_margin, self.least_drop = entropy_cut, entropy_margin, least_drop
        self.weigh_entropy, self.weigh_drop, self.patches = weigh_entropy, weigh_drop, patches

    def leaves_alone(self, layer_name: str) -> bool:  # type: ignore[override]
        return self.freeze_top_layers and in_top_layers(self.model)(layer_name)

    def loss(self, images: Tensor, logits: Tensor) -> Tensor | None:
        most = math.log(logits.shape[1])
        confident = entropy(logits) < self.entropy_cut * most
        if not confident.any():
            return None
        logits = logits[confident]
        with torch.no_grad():
            confidence, predicted = logits.softmax(1).max(1)
            shapeless = self.model(shuffle_patches(images[confident], self.patches)).float().softmax(1)
            drop = confidence - shapeless.gather(1, predicted[:, None])[:, 0]
        kept = drop > self.least_drop
        if not kept.any():
            return None
        entropies = entropy(logits[kept])
        if not (self.weigh_entropy or self.weigh_drop):
            return entropies.mean()
        certainty = (self.entropy_margin * most - entropies.detach()).exp()
        return (entropies * (self.weigh_entropy * certainty + self.weigh_drop * drop[kept].exp())).mean()
