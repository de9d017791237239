"""Co-learn, read as an online method: a frozen encoder and the model label images together (Zhang et al., 2023)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.augment import per_image_view
from tta_plugins.core.kept import Table
from tta_plugins.core.model_method import ModelMethod
from tta_plugins.core.norm import use_batch_statistics
from tta_plugins.core.optim import Optim, without_autocast
from tta_plugins.declarations import option, register
from tta_plugins.methods.views import Mean
from tta_plugins.models.encoder import Encoder


@register("colearn", "Co-learn")
class CoLearn(ModelMethod):
    """Trains all but the head on the labels that the model and an encoder's class centroids give (Zhang et al., 2023).

    The original goes over the whole target set for 15 epochs. Here each batch is answered, joins the centroids, and is
    learned from once. The answer is the label of its rule, which an online model has too few steps to take over.

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, plain SGD at 0.01.
        encoder: `hf:NAME`, `timm:NAME`, or a module from images in [0, 1] to features. It stays frozen.
        threshold: The confidence above which a side counts as sure.
        temperature: Of the cosines to the centroids.
    """

    encoder: Any = option("MODEL.ENCODER", "hf:facebook/dinov2-small")
    threshold = option("COLEARN.THRESHOLD", 0.5, low=0, high=1)
    temperature = option("COLEARN.TEMPERATURE", 0.01, above=0)
    depends_on_batch = True

    def __init__(self, model: nn.Module, optim: Optim = Optim("SGD", 0.01, momentum=0.0), **options: Any) -> None:
        super().__init__(model, **options)
        use_batch_statistics(model)
        self.encode = Encoder(self.encoder).to(self.model.mean.device)
        self.encoder = self.encode.name
        self.sums = Table(Mean)  # of the encoder's features, weighted by each class's probability
        layers = [layer for layer in self.model.modules() if isinstance(layer, nn.Linear)]
        head = {weight for layer in layers[-1:] for weight in layer.parameters()}
        self.optimizer = optim(weight for weight in self.model.parameters() if weight not in head)

    def prepare(self, images: Tensor) -> None:
        self.encode.require_works(images)

    @torch.no_grad()
    def _label(self, images: Tensor) -> tuple[Tensor, Tensor, Mean]:
        """The logits of the side that gives each label, whether it is kept, and the sums with this batch in them."""
        own, features = super().predict(images), F.normalize(F.pad(self.encode(images), (0, 1), value=1.0))
        with without_autocast(images):
            sums = Mean(len(images), own.softmax(1).T @ features)
            if earlier := self.sums.rows.get("classes"):
                sums = Mean(earlier.images + sums.images, earlier.value.to(features) + sums.value)
            other = features @ F.normalize(sums.value).T / self.temperature
        is_sure, other_is_sure = (logits.softmax(1).amax(1) > self.threshold for logits in (own, other))
        is_kept = (own.argmax(1) == other.argmax(1)) | (is_sure != other_is_sure)
        return other.where((other_is_sure & ~is_sure)[:, None], own), is_kept, sums

    def predict(self, images: Tensor) -> Tensor:
        return self._label(images)[0]

    def adapt(self, images: Tensor) -> Tensor:
        logits, is_kept, self.sums.rows["classes"] = self._label(images)
        losses = F.cross_entropy(super().predict(per_image_view(images, flip=True)), logits.argmax(1), reduction="none")
        self.optimizer.minimise(loss := (losses * is_kept).sum() / (is_kept.sum() + 1e-5))
        self.log(loss=loss, kept=is_kept)
        return logits
