"""UniEnt: less entropy on images that seem known, and more on the others (Gao et al., 2024, arXiv:2404.06065)."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.averaging import frozen_copy
from tta_plugins.core.features import FeatureMethod
from tta_plugins.core.losses import entropy
from tta_plugins.core.norm import norm_parameters, use_batch_statistics
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim
from tta_plugins.declarations import option, register


def _chance_of_being_known(likeness: Tensor) -> Tensor:
    """By a mixture of two Gaussians, of which the known images' has the higher mean."""
    from sklearn.mixture import GaussianMixture  # slow to import

    spread = likeness.max() - likeness.min()
    if not spread > 0:
        return torch.ones_like(likeness)
    points = ((likeness.max() - likeness) / spread).cpu().double().numpy()[:, None]
    with warnings.catch_warnings(action="ignore"):  # that it has not converged
        mixture = GaussianMixture(2, random_state=0).fit(points)
    return torch.from_numpy(mixture.predict_proba(points)[:, mixture.means_.argmin()]).to(likeness)


@register("unient", "UniEnt", revision=2)
class UniEnt(FeatureMethod):
    """Lowers the entropy of images that seem known, and raises that of the others (Gao et al., 2024).

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
        unknown_weight: Of the entropy of the others.
        diversity_weight: Of the entropy of the batch's mean prediction, which is raised too.
        soft: Whether it is UniEnt+, which weighs each image's two terms in place of choosing one.
    """

    unknown_weight = option("UNIENT.LAMBDA_1", 0.5, low=0)
    diversity_weight = option("UNIENT.LAMBDA_2", 0.5, low=0)
    soft = option("UNIENT.SOFT", False)

    def __init__(self, model: nn.Module, optim: Optim = DATA_SETS_OPTIM, **options: Any) -> None:
        super().__init__(model, **options)
        use_batch_statistics(self.model)
        self.frozen = frozen_copy(self.model)
        self.optimizer = optim(norm_parameters(self.model))

    @torch.no_grad()
    def _likeness_to_a_class(self, images: Tensor) -> Tensor:
        features = self.embed(images, self.frozen)[0]
        basis = torch.eye(self.width, device=features.device, dtype=self.frozen.mean.dtype)
        rows = (self.frozen.head(basis) - self.frozen.head(0 * basis[:1])).float()  # of the head, under any mask
        return (F.normalize(features) @ F.normalize(rows, dim=0)).amax(1).float()

    def adapt(self, images: Tensor) -> Tensor:
        known = _chance_of_being_known(self._likeness_to_a_class(images))
        logits = self.model(images).float()
        shares = torch.stack([known, 1 - known] if self.soft else [known > 0.5, known <= 0.5]).float()
        counts = len(images) if self.soft else shares.sum(1).clamp_min(1)
        of_known, of_unknown = (shares * entropy(logits)).sum(1) / counts
        diversity = entropy(logits.log_softmax(1).logsumexp(0))
        self.optimizer.minimise(of_known - self.unknown_weight * of_unknown - self.diversity_weight * diversity)
        return logits
