"""ROID: weighted samples, weight ensembling and prior correction (Marsden et al., 2024, arXiv:2306.00650)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.methods.parts.augment import cotta_view
from tta_plugins.methods.parts.averaging import RunningMean, SourceWeights, move_towards
from tta_plugins.methods.parts.class_mix import uniform_like
from tta_plugins.methods.parts.losses import entropy, symmetric_cross_entropy
from tta_plugins.methods.parts.norm_tuning import NormTuning
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.options import Option


def _unit_range(values: Tensor) -> Tensor:
    # Equal values, as in a batch of one, give zeros and not 0/0.
    return (values - values.min()) / (values.max() - values.min()).clamp_min(1e-12)


def _soft_likelihood_ratio(logits: Tensor) -> Tensor:
    probs = logits.softmax(1).clamp(max=0.99)
    return -(probs * (probs / (1 - probs) + 1e-5).log()).sum(1)


def _correct_prior(logits: Tensor) -> Tensor:
    samples, classes = logits.shape
    prior = logits.softmax(1).mean(0)
    smoothing = 1 / min(samples, classes) / prior.max()
    return logits * (prior + smoothing) / (1 + smoothing * classes)  # the original scales logits, not probabilities


class ROID(NormTuning):
    options = {
        "weighting": Option("ROID.USE_WEIGHTING"),
        "prior_correction": Option("ROID.USE_PRIOR_CORRECTION"),
        "consistency": Option("ROID.USE_CONSISTENCY"),
        "source_momentum": Option("ROID.MOMENTUM_SRC", low=0, high=1),
        "probs_momentum": Option("ROID.MOMENTUM_PROBS", low=0, high=1),
        "temperature": Option("ROID.TEMPERATURE", above=0),
    }
    leaves_frozen_weights = True

    def __init__(
        self,
        model: nn.Module,
        optim: Optim = Optim(),
        weighting: bool = True,
        prior_correction: bool = True,
        consistency: bool = True,
        source_momentum: float = 0.99,
        probs_momentum: float = 0.9,
        temperature: float = 1 / 3,
    ) -> None:
        super().__init__(model, optim)
        self.weighting, self.prior_correction, self.consistency = weighting, prior_correction, consistency
        self.source_momentum, self.probs_momentum, self.temperature = source_momentum, probs_momentum, temperature
        self.shrinks_logits = prior_correction
        self.source = SourceWeights(self.optimizer.trained)
        self.mean_probs = RunningMean()
        self._put_off: list[tuple[Tensor, Tensor]] = []  # augmented images, and their logits without a graph

    @torch.no_grad()
    def _sample_weights(self, logits: Tensor) -> Tensor:
        probs = logits.softmax(1)
        even = uniform_like(probs[0])
        diversity = _unit_range(1 - F.cosine_similarity(self.mean_probs.value(even)[None], probs))
        self.mean_probs.update(probs.mean(0), 1 - self.probs_momentum, even)
        weights = (diversity * _unit_range(-entropy(logits)) / self.temperature).exp()
        return weights * (diversity >= diversity.mean())

    def loss(self, images: Tensor, logits: Tensor) -> Tensor:
        weights = self._sample_weights(logits) if self.weighting else torch.ones_like(logits[:, 0])
        kept = weights != 0
        per_sample = _soft_likelihood_ratio(logits[kept])
        if self.consistency and kept.any():
            view = cotta_view(images[kept], padding="reflection", degrade=False)
            with torch.no_grad():
                augmented = self.model(view).float()
            self._put_off = [(view, augmented.requires_grad_())]
            per_sample = per_sample + symmetric_cross_entropy(augmented, logits[kept])
        return (per_sample * weights[kept]).sum() / len(images)

    def ensemble_weights(self) -> None:
        move_towards(self.optimizer.trained, self.source.values(), 1 - self.source_momentum)

    def hand_over_correction(self) -> Callable[[Tensor], Tensor]:
        corrects, self.prior_correction = self.prior_correction, False
        return _correct_prior if corrects else super().hand_over_correction()

    def adapt(self, images: Tensor) -> Tensor:
        logits = self.model(images).float()
        loss = self.loss(images, logits)
        self.optimizer.backward(loss)
        # The augmented pass is made again once the first pass's graph is freed, so that only one is ever alive.
        while self._put_off:
            view, augmented = self._put_off.pop()
            self.optimizer.accumulate((self.model(view) * augmented.grad).sum())
        self.optimizer.apply_gradients(loss)
        logits = logits.detach()
        self.ensemble_weights()
        return _correct_prior(logits) if self.prior_correction else logits
