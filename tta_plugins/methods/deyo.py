"""DeYO: entropy of the samples whose prediction depends on shape (Lee et al., 2024, arXiv:2403.07366)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.losses import entropy
from tta_plugins.core.model_method import NormTuning
from tta_plugins.core.norm import below_top_layers
from tta_plugins.declarations import ENTROPY_MARGIN, FREEZE_TOP_LAYERS, option, register
from tta_plugins.errors import UserError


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


@register("deyo", "DeYO", revision=3, vit_lr={2.5e-4: 1e-3})
class DeYO(NormTuning):
    """Minimises the entropy of the confident images whose answer depends on their shape (Lee et al., 2024).

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
        entropy_cut: Images with an entropy over this multiple of ln(classes) are left out.
        entropy_margin: The multiple of ln(classes) at which an image's weight for its entropy is 1.
        least_drop: By how much the predicted class's probability must fall when the shape is destroyed.
        weigh_entropy: Whether a low entropy adds to an image's weight.
        weigh_drop: Whether a large drop does.
        destruction: Only "patch", which shuffles patches.
        patches: Their number along each side.
        freeze_top_layers: Whether a ResNet's last stage, or a ViT's last three blocks and final norm, stay frozen.
    """

    entropy_cut = option("DEYO.MARGIN", 0.5, above=0)
    entropy_margin = ENTROPY_MARGIN
    least_drop = option("DEYO.PLPD", 0.2, low=-1, high=1)
    weigh_entropy = option("DEYO.REWEIGHT_ENT", True)
    weigh_drop = option("DEYO.REWEIGHT_PLPD", True)
    destruction = option("DEYO.AUG_TYPE", "patch", choices=("patch",))
    patches = option("DEYO.PATCH_LEN", 4, low=2)
    freeze_top_layers = FREEZE_TOP_LAYERS

    def trained_parameters(self) -> list[nn.Parameter]:
        return below_top_layers(self.model) if self.freeze_top_layers else super().trained_parameters()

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
