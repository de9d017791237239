"""StatA: Gaussians fitted to the batch, anchored at the texts (Zanella et al., 2025, arXiv:2501.03729)."""

import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.methods.parts.features import FeatureMethod
from tta_plugins.methods.parts.norm_layers import use_statistics
from tta_plugins.methods.parts.precision import without_autocast
from tta_plugins.models.vision_language.classifier import require_zero_shot
from tta_plugins.options import Option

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


class StatA(FeatureMethod):
    """Remembers nothing between batches. An absent class stays at its text, so uneven classes do no harm."""

    options = {"anchor": Option("STATA.ALPHA", above=0), "smoothing": Option("STATA.LAMBDA_LAPLACIAN", low=0)}
    depends_on_batch = True

    def __init__(self, model: nn.Module, anchor: float = 1.0, smoothing: float = 1.0) -> None:
        require_zero_shot(model)
        super().__init__(model)
        use_statistics(model, None)  # an earlier method may have switched them
        self.anchor, self.smoothing = anchor, smoothing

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

    def exported_networks(self, images: Tensor) -> list[nn.Module]:
        warnings.warn("StatA changes outputs and no weights, so the copy is unadapted.", stacklevel=1)
        return super().exported_networks(images)
