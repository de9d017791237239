"""SPA: the prediction on an image teaches those on two damaged copies (Niu et al., 2025, arXiv:2504.08010)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.features import FeatureMethod
from tta_plugins.core.losses import kl_divergence
from tta_plugins.core.optim import Optim
from tta_plugins.declarations import AUTO, option, register
from tta_plugins.models.anatomy import is_transformer

PATCHES = 14  # along each side
LOW_BAND = 0.2  # the share of the frequencies along each axis that count as low


def _frequencies(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """In the order of the FFT, and whether each is low."""
    frequencies = torch.fft.ifftshift(torch.arange(size, device=device) - size // 2)
    band = max(1, int(size * LOW_BAND))
    return frequencies, (frequencies >= -(band // 2)) & (frequencies < band - band // 2)


def without_some_low_frequencies(images: Tensor, share: float) -> Tensor:
    """A frequency and its mirror image go together, so that the result is real."""
    (down, low_down), (across, low_across) = (_frequencies(size, images.device) for size in images.shape[2:])
    drawn_here = (down[:, None] < 0) | ((down[:, None] == 0) & (across >= 0))
    dropped = (torch.rand_like(images) < share) & drawn_here & low_down[:, None] & low_across
    dropped = dropped | dropped.flip(2, 3).roll((1, 1), (2, 3))
    return torch.fft.ifft2(torch.fft.fft2(images.float()) * ~dropped).real


@register("spa", "SPA", revision=3, vit_lr={2.5e-3: 1e-2})
class SPA(FeatureMethod):
    """The prediction on an image teaches those on two damaged copies (Niu et al., 2025).

    It damages the images after their normalisation, and clips the noisy ones to -1 and 1, as its authors do. With
    "auto", each value is the published one for a CNN or a transformer.

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, SGD at 2.5e-3.
        mask_share: Of the low frequencies, which one copy lacks.
        noise_share: Of noise in the other.
        predictor_factor: The learning rate of the layer before the head, as a multiple of the others'.
    """

    mask_share: Any = option("SPA.MASK_RATIO", AUTO, low=0, high=1, per_member=True)
    noise_share: Any = option("SPA.NOISE_RATIO", AUTO, above=0, high=1, per_member=True)
    predictor_factor: Any = option("SPA.PREDICTOR_LR_FACTOR", AUTO, low=0, per_member=True)

    def __init__(self, model: nn.Module, optim: Optim = Optim("SGD", 2.5e-3, nesterov=False), **options: Any) -> None:
        super().__init__(model, **options)
        published = (0.2, 0.4, 5.0) if is_transformer(model) else (0.1, 0.1, 10.0)
        self.mask_share, self.noise_share, factor = (
            usual if isinstance(given, str) else given
            for given, usual in zip((self.mask_share, self.noise_share, self.predictor_factor), published, strict=True)
        )
        self.train_with_predictor(optim, factor)
        start = torch.full((PATCHES, PATCHES), math.sqrt(self.noise_share), device=self.model.mean.device)
        self.noise_roots = nn.Parameter(start)
        self.adversary = Optim("SGD", 1.0, nesterov=False)([self.noise_roots])
        self.adversary.param_groups[0]["lr"] *= -1  # it puts the noise where it hurts most
        self.adversary.note_settings()

    def _normalisation(self) -> tuple[Tensor | float, Tensor | float]:
        """A network that normalises inside itself does not tell how, so it gets that of the authors' ViT."""
        is_given = bool(self.model.mean.any() or (self.model.std != 1).any())
        return (self.model.mean, self.model.std) if is_given else (0.5, 0.5)

    def _with_noise(self, images: Tensor) -> Tensor:
        amounts = F.interpolate(self.noise_roots.square()[None, None], images.shape[2:])
        return ((1 - amounts) * images + amounts * torch.randn_like(images[0])).clamp(-1, 1)

    def _loss(self, damaged: Tensor, target: Tensor) -> Tensor:
        mean, std = self._normalisation()
        logits = self.head(self.predictor(self.embed(damaged * std + mean)[0]))
        less_sure = target.softmax(1).amax(1) > logits.softmax(1).amax(1)
        return (kl_divergence(logits, target) * less_sure).sum() / less_sure.sum().clamp_min(1)

    def adapt(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            target = self.embed(images)[1]
        mean, std = self._normalisation()
        normalised = (images - mean) / std
        masked = self._loss(without_some_low_frequencies(normalised, self.mask_share), target)
        self.optimizer.backward(masked)
        noisy = self._loss(self._with_noise(normalised), target)
        self.adversary.backward(noisy)  # which adds to the model's gradients too
        for optimizer in (self.optimizer, self.adversary):
            optimizer.apply_gradients(masked + noisy)
        with torch.no_grad():
            self.noise_roots.mul_((self.noise_share / self.noise_roots.square().mean()).sqrt()).clamp_(-1, 1)
        return target
