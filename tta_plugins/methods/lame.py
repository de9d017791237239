"""LAME: outputs smoothed over similar images in the batch, and no learning (Boudiaf et al., 2022, arXiv:2201.05718)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tta_plugins.core.features import FeatureMethod
from tta_plugins.core.optim import without_autocast
from tta_plugins.declarations import option, register

MOST_ITERATIONS = 100


@register("lame", "LAME")
class LAME(FeatureMethod):
    """Smooths the outputs over similar images of the batch, and learns nothing (Boudiaf et al., 2022).

    Args:
        model: A classifier with a linear head.
        affinity: How the likeness of features is measured: "rbf", "kNN" or "linear".
        neighbours: Of each image, for the first two.
        symmetric: Whether the likeness is made symmetric.
    """

    affinity = option("LAME.AFFINITY", "rbf", choices=("rbf", "kNN", "linear"))
    neighbours = option("LAME.KNN", 5, low=1)
    symmetric = option("LAME.FORCE_SYMMETRY", False)
    depends_on_batch = True

    def _affinities(self, points: Tensor) -> Tensor:
        if self.affinity == "linear":
            return points @ points.T
        distances = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
        if self.affinity == "kNN":
            return torch.zeros_like(distances).scatter_(1, distances.argsort(1)[:, 1 : self.neighbours + 1], 1.0)
        width = distances.sort(1).values[:, : self.neighbours][:, -1].mean()  # each image is its own nearest
        return (-(distances / width.clamp_min(1e-12)).square() / 2).exp()

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        features, logits = self.embed(images)
        with without_autocast(images):
            affinities = self._affinities(F.normalize(features))
            if self.symmetric:
                affinities = (affinities + affinities.T) / 2
            own = (logits.softmax(1) + 1e-10).log()
            probs = own.softmax(1)
            for _ in range(MOST_ITERATIONS):
                logits = own + affinities @ probs
                before, probs = probs, logits.softmax(1)
                if (probs - before).abs().max() < 1e-6:
                    break
        return logits.log_softmax(1)

    def adapt(self, images: Tensor) -> Tensor:
        return self.predict(images)
