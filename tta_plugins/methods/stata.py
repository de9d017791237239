"""StatA: Gaussians fitted to the batch, anchored at the texts (Zanella et al., 2025, arXiv:2501.03729)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tta_plugins.core.features import FeatureMethod
from tta_plugins.core.optim import without_autocast
from tta_plugins.declarations import option, register
from tta_plugins.models.zero_shot import require_zero_shot

ROUNDS, ASSIGNMENTS, NEIGHBOURS, TEMPERATURE = 10, 5, 3, 50


def _affinities(features: Tensor) -> Tensor:
    """Each image's cosine with its nearest others, made symmetric and divided by twice their number."""
    cosines = features @ features.T
    nearest = cosines.topk(min(NEIGHBOURS + 1, len(features))).indices[:, 1:]
    kept = torch.zeros_like(cosines).scatter(1, nearest, cosines.gather(1, nearest))
    return (kept + kept.T) / (2 * NEIGHBOURS)


def _scatter(features: Tensor, shares: Tensor, means: Tensor) -> Tensor:
    """For each class, the sum of the squared distances from its mean, each times the image's share in it."""
    return shares.T @ features.square() - 2 * means * (shares.T @ features) + shares.sum(0)[:, None] * means.square()


def _log_density(features: Tensor, means: Tensor, variances: Tensor) -> Tensor:
    distances = features.square() @ (1 / variances).T - 2 * features @ (means / variances).T
    return -(distances + (means.square() / variances + variances.log()).sum(1)) / 2


@register("stata", "StatA")
class StatA(FeatureMethod):
    """Fits a Gaussian to each class in the batch, anchored at the class's text (Zanella et al., 2025).

    It remembers nothing between batches. An absent class stays at its text, so uneven classes do no harm.

    Args:
        model: A zero-shot member.
        anchor: How many images the text counts as.
        smoothing: How much an image's nearest neighbours count.
    """

    anchor = option("STATA.ALPHA", 1.0, above=0)
    smoothing = option("STATA.LAMBDA_LAPLACIAN", 1.0, low=0)
    depends_on_batch = needs_text_tower = True

    def solve(self, features: Tensor, log_zero_shot: Tensor, texts: Tensor) -> Tensor:
        """The logarithms of each image's shares in the classes."""
        shares, affinities = log_zero_shot.exp(), self.smoothing * _affinities(features)
        common = (_scatter(features, shares, texts).sum(0) / len(features)).clamp_min(1e-12)
        means, variances = texts, common.expand_as(texts)
        for _ in range(ROUNDS + 1):
            evidence = log_zero_shot + _log_density(features, means, variances) / TEMPERATURE
            for _ in range(ASSIGNMENTS):
                log_shares = (evidence + affinities @ shares).log_softmax(1)
                shares = log_shares.exp()
            counts = torch.bincount(shares.argmax(1), minlength=len(texts))[:, None]
            trust = counts / (counts + self.anchor)
            means = F.normalize(trust * F.normalize(shares.T @ features) + (1 - trust) * texts)
            measured = _scatter(features, shares, means) / shares.sum(0)[:, None].clamp_min(1e-30)
            variances = trust * measured + (1 - trust) * (common + (texts - means).square())
        return log_shares

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        features, logits = self.embed(images)
        parts = features, logits.log_softmax(1), require_zero_shot(self.model).text_features
        with without_autocast(images):  # and in 64 bits, as distances are differences of far larger terms
            return self.solve(*(part.cpu().double() for part in parts)).to(logits)

    def adapt(self, images: Tensor) -> Tensor:
        return self.predict(images)
