"""No learning: the model as it was trained, or with new BatchNorm statistics (Schneider et al., arXiv:2006.16971)."""

import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.core import norm
from tta_plugins.core.model_method import ModelMethod
from tta_plugins.declarations import BATCH_ALPHA, register


@register("source", "Source")
class Source(ModelMethod):
    """No adaptation: the model as it was trained.

    Args:
        model: It is frozen, and put in eval mode.
    """

    segments = True

    @torch.no_grad()
    def adapt(self, images: Tensor) -> Tensor:
        return self.predict(images)


@register("norm", "Norm")
class Norm(Source):
    """BatchNorm uses each batch's own statistics, and nothing is learned (Schneider et al., 2020).

    Args:
        model: It is adapted in place.
    """

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        norm.warn_of_other_norm_layers(model)
        if not norm.batch_norms(model):
            message = f"A member has no BatchNorm statistics to replace: on it, {self.name} equals source."
            warnings.warn(message, stacklevel=2)
        norm.use_statistics(model, self.statistics())

    def statistics(self) -> norm.Statistics | None:
        return norm.batch_statistics


@register("norm_alpha", "Norm-alpha")
class NormAlpha(Norm):
    """BatchNorm uses a blend of the stored statistics and the batch's, and nothing is learned.

    Args:
        model: It is adapted in place.
        batch_share: The batch's fraction of the blend.
    """

    batch_share = BATCH_ALPHA

    def statistics(self) -> norm.Statistics:
        return partial(norm.blended_statistics, self.batch_share)


@register("norm_ema", "Norm-EMA")
class NormEMA(Norm):
    """BatchNorm's stored statistics follow the stream as a moving average, which a batch enters first.

    Args:
        model: It is adapted in place.
    """

    predicts_first = False

    def statistics(self) -> None:
        return None

    def adapt(self, images: Tensor) -> Tensor:
        with torch.no_grad(), norm.using(norm.tracking_statistics, self.model):
            self.model(images)
        return super().adapt(images)
