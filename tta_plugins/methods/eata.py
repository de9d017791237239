"""EATA: entropy of reliable, non-redundant samples, with a Fisher penalty (Niu et al., 2022, arXiv:2204.02610).

With `fisher_alpha` 0 it is the same paper's ETA. The defaults are for few classes; cfgs/imagenetc has the paper's.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.averaging import RunningMean
from tta_plugins.core.losses import entropy
from tta_plugins.core.model_method import NormTuning
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim
from tta_plugins.declarations import ENTROPY_MARGIN, option, register
from tta_plugins.errors import UserError


@register("eata", "EATA", variants={"eta": "ETA", "rdumb": "RDumb"})
class EATA(NormTuning):
    """Minimises the entropy of reliable, non-redundant images, with a penalty on forgetting (Niu et al., 2022).

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
        source: Clean batches, to estimate the Fisher information of the weights.
        entropy_margin: An image counts as reliable if its entropy is under this multiple of ln(classes).
        similarity_margin: An image is redundant if its prediction has at least this cosine with the running mean.
        fisher_alpha: The weight of the penalty. With 0 it is ETA, which needs no `source`.
    """

    entropy_margin = ENTROPY_MARGIN
    similarity_margin = option("EATA.D_MARGIN", 0.4, low=0, high=1)
    fisher_alpha = option("EATA.FISHER_ALPHA", 1.0, low=0)
    segments = True

    def __init__(
        self, model: nn.Module, optim: Optim = DATA_SETS_OPTIM, source: Iterable[Tensor] = (), **options: Any
    ) -> None:
        super().__init__(model, optim, **options)
        self.mean_probs = RunningMean()
        if self.fisher_alpha:
            self.anchor = nn.Buffer(self._weights().detach())
            self.fisher = nn.Buffer(self._estimate_fisher(source))

    @classmethod
    def needs_source(cls, arguments: Mapping[str, Any]) -> bool:
        return arguments["fisher_alpha"] > 0

    @classmethod
    def check_config(cls, keys: Mapping[str, Any]) -> None:
        if keys["EATA.FISHER_ALPHA"] and keys["SOURCE.NUM_SAMPLES"] <= 0:  # to the peers, EATA with -1 is ETA
            raise UserError("eata needs clean images: set SOURCE.NUM_SAMPLES above 0, or EATA.FISHER_ALPHA 0 for ETA.")

    def _weights(self) -> Tensor:
        return torch.cat([parameter.flatten() for parameter in self.optimizer.trained])

    def _estimate_fisher(self, source: Iterable[Tensor]) -> Tensor:
        squares = []
        for images in source:
            with torch.enable_grad():
                logits = self.logits_of(self.model, images)
                loss = F.cross_entropy(logits, logits.argmax(1))
            gradients = torch.autograd.grad(loss, self.optimizer.trained, materialize_grads=True)
            squares.append(torch.cat([gradient.flatten() for gradient in gradients]).square())
        if not squares:
            raise UserError("EATA needs clean images for its Fisher estimate. For ETA, set EATA.FISHER_ALPHA 0.")
        return torch.stack(squares).mean(0)

    @torch.no_grad()
    def sample_weights(self, logits: Tensor) -> Tensor:
        """0 for a sample that is unreliable or redundant."""
        margin = self.entropy_margin * math.log(logits.shape[1])
        entropies, probs = entropy(logits), logits.softmax(1)
        kept = entropies < margin
        if self.mean_probs.started:
            kept &= F.cosine_similarity(self.mean_probs.mean[None], probs) < self.similarity_margin
        if kept.any():
            self.mean_probs.update(probs[kept].mean(0), rate=0.1)
        return (margin - entropies).exp() * kept

    def loss(self, images: Tensor, logits: Tensor) -> Tensor | None:
        weights = self.sample_weights(logits)
        kept = weights != 0
        self.log(kept=kept)
        if not kept.any():
            return None
        loss = (entropy(logits[kept]) * weights[kept]).mean()
        if self.fisher_alpha:
            loss = loss + self.fisher_alpha * (self.fisher * (self._weights() - self.anchor).square()).sum()
        return loss
