"""ROID: weighted samples, weight ensembling and prior correction (Marsden et al., 2024, arXiv:2306.00650)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.augment import cotta_view
from tta_plugins.core.averaging import RunningMean, SourceWeights, move_towards
from tta_plugins.core.losses import entropy, symmetric_cross_entropy, uniform_like
from tta_plugins.core.model_method import NormTuning
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim
from tta_plugins.core.state import keeping
from tta_plugins.declarations import option, register


def _unit_range(values: Tensor) -> Tensor:
    # Equal values, as in a batch of one, give zeros and not 0/0.
    return (values - values.min()) / (values.max() - values.min()).clamp_min(1e-12)


def soft_likelihood_ratio(logits: Tensor) -> Tensor:
    probs = logits.softmax(1).clamp(max=0.99)
    return -(probs * (probs / (1 - probs) + 1e-5).log()).sum(1)


def certainty_and_diversity(logits: Tensor, mean_probs: RunningMean, momentum: float) -> tuple[Tensor, Tensor]:
    """Of each image, from 0 to 1 within the batch. Diversity is from `mean_probs`, which then moves on."""
    probs = logits.softmax(1)
    even = uniform_like(probs[0])
    diversity = _unit_range(1 - F.cosine_similarity(mean_probs.value(even)[None], probs))
    mean_probs.update(probs.mean(0), 1 - momentum, even)
    return _unit_range(-entropy(logits)), diversity


def correct_prior(logits: Tensor) -> Tensor:
    samples, classes = logits.shape
    prior = logits.softmax(1).mean(0)
    smoothing = 1 / min(samples, classes) / prior.max()
    # The original scales the logits by the smoothed prior itself. With a mean of 1, that keeps their scale.
    return logits * classes * (prior + smoothing) / (1 + smoothing * classes)


@register("roid", "ROID", revision=2)
class ROID(NormTuning):
    """Learns from certain and diverse images, and keeps its weights near the source's (Marsden et al., 2024).

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
        weighting: Whether images are weighted by their certainty and diversity.
        prior_correction: Whether the answers are rescaled by the batch's mix of classes.
        consistency: Whether an augmented copy must give the same answer.
        source_momentum: The share of their own values that the weights keep at each step. The rest is the source's.
        probs_momentum: Of the running mean prediction, from which diversity is measured.
        temperature: Of the images' weights.
    """

    weighting = option("ROID.USE_WEIGHTING", True)
    prior_correction = option("ROID.USE_PRIOR_CORRECTION", True)
    consistency = option("ROID.USE_CONSISTENCY", True)
    source_momentum = option("ROID.MOMENTUM_SRC", 0.99, low=0, high=1)
    probs_momentum = option("ROID.MOMENTUM_PROBS", 0.9, low=0, high=1)
    temperature = option("ROID.TEMPERATURE", 1 / 3, above=0)
    predicts_first = False

    def __init__(self, model: nn.Module, optim: Optim = DATA_SETS_OPTIM, **options: Any) -> None:
        super().__init__(model, optim, **options)
        self.source = SourceWeights(self.optimizer.trained)
        self.mean_probs = RunningMean()
        self._put_off: list[tuple[Tensor, Tensor]] = []  # augmented images, and their logits without a graph

    @torch.no_grad()
    def sample_weights(self, logits: Tensor) -> Tensor:
        certainty, diversity = certainty_and_diversity(logits, self.mean_probs, self.probs_momentum)
        weights = (diversity * certainty / self.temperature).exp()
        return weights * (diversity >= diversity.mean())

    def loss(self, images: Tensor, logits: Tensor) -> Tensor:
        weights = self.sample_weights(logits) if self.weighting else torch.ones_like(logits[:, 0])
        kept = weights != 0
        self.log(kept=kept)
        per_sample = soft_likelihood_ratio(logits[kept])
        if self.consistency and kept.any():
            view = cotta_view(images[kept], padding="reflection", degrade=False)
            with torch.no_grad():
                augmented = self.model(view).float()
            self._put_off = [(view, augmented.requires_grad_())]
            per_sample = per_sample + symmetric_cross_entropy(augmented, logits[kept])
        return (per_sample * weights[kept]).sum() / len(images)

    def ensemble_weights(self) -> None:
        move_towards(self.optimizer.trained, self.source.values(), 1 - self.source_momentum)

    def take_gradient(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Leaves that of the loss on the trained parameters. Returns the logits and the loss."""
        logits = self.model(images).float()
        loss = self.loss(images, logits)
        self.optimizer.backward(loss)
        # The augmented pass is made again once the first pass's graph is freed, so that only one is ever alive.
        while self._put_off:
            view, augmented = self._put_off.pop()
            self.optimizer.accumulate((self.model(view) * augmented.grad).sum())
        self.log(loss=loss)
        return logits.detach(), loss

    def adapt(self, images: Tensor) -> Tensor:
        logits, loss = self.take_gradient(images)
        self.optimizer.apply_gradients(loss)
        self.ensemble_weights()
        return correct_prior(logits) if self.prior_correction else logits


VIT_B_NORM_PARAMETERS = 38_400  # the noise is stated for this many


@register("cmf", "CMF", revision=2)
@keeping("variance")
class CMF(ROID):
    """ROID whose weights return to a Kalman-filtered model (Lee and Chang, ICLR 2024).

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
        weighting: Whether images are weighted by their certainty and diversity.
        prior_correction: Whether the answers are rescaled by the batch's mix of classes.
        consistency: Whether an augmented copy must give the same answer.
        source_momentum: The share of their own values that the weights keep at each step. The rest is the filtered
            model's.
        probs_momentum: Of the running mean prediction, from which diversity is measured.
        temperature: Of the images' weights.
        hidden_momentum: Likewise for the filtered model, which returns to the source.
        noise: The filter's process noise, as stated for ViT-B.
    """

    hidden_momentum = option("CMF.ALPHA", 0.99, low=0, high=1)
    source_momentum = option("CMF.GAMMA", 0.99, low=0, high=1)
    noise = option("CMF.Q", 0.005, low=0, high=1)

    def __init__(self, model: nn.Module, optim: Optim = DATA_SETS_OPTIM, **options: Any) -> None:
        super().__init__(model, optim, **options)
        self.hidden = nn.ParameterList(weight.clone() for weight in self.source.values()).requires_grad_(False)
        self.noise *= sum(weight.numel() for weight in self.hidden) / VIT_B_NORM_PARAMETERS
        self.variance = 0.0

    def ensemble_weights(self) -> None:
        move_towards(self.hidden, self.source.values(), 1 - self.hidden_momentum)
        predicted = self.hidden_momentum**2 * self.variance + self.noise
        kept = max(0.89, (1 - self.noise) / (predicted + 1 - self.noise))
        kept = kept if kept < 0.9999 else 1.0
        self.variance = kept * predicted
        move_towards(self.hidden, self.optimizer.trained, 1 - kept)
        move_towards(self.optimizer.trained, self.hidden, 1 - self.source_momentum)
