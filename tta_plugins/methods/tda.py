"""TDA: caches of confident and of uncertain features, and no gradient (Karmanov et al., 2024, arXiv:2403.18293)."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.features import CropMethod, by_confidence
from tta_plugins.core.kept import KeptBuffers
from tta_plugins.core.losses import entropy
from tta_plugins.core.optim import without_autocast
from tta_plugins.declarations import option, register

UNCERTAIN = (0.2, 0.5)  # entropy in nats over the most possible in bits, as its authors' code has it
LIKELY = 0.03  # the probability from which an uncertain image counts against a class


class _Cache(KeptBuffers):
    """For each predicted class, the few features of lowest entropy, each with the classes that it speaks of."""

    features: Tensor
    entropies: Tensor
    classes: Tensor

    def __init__(self, classes: int, shots: int, width: int) -> None:
        super().__init__(
            features=torch.zeros(classes, shots, width),
            entropies=torch.full((classes, shots), torch.finfo().max),
            classes=torch.zeros(classes, shots, classes),
        )

    def offer(self, predicted: int, feature: Tensor, uncertainty: Tensor, classes: Tensor) -> None:
        place = predicted, int(self.entropies[predicted].argmax())
        if uncertainty < self.entropies[place]:
            self.features[place], self.entropies[place], self.classes[place] = feature, uncertainty, classes

    def forward(self, feature: Tensor, sharpness: float) -> Tensor:
        likeness = (sharpness * (self.features.flatten(0, 1) @ feature.to(self.features) - 1)).exp()
        return (likeness @ self.classes.flatten(0, 1)).float()


@register("tda", "TDA", revision=2)
class TDA(CropMethod):
    """Corrects the logits from caches of confident and of uncertain features (Karmanov et al., 2024).

    With several views it first averages the most confident, so its baseline is then VTE.

    Args:
        model: A zero-shot member.
        views: Of each image: the plain one, and random crops.
        selection: The fraction of the views that count, from the most confident.
        alpha: The weight of the cache of confident features.
        beta: How sharply its likeness falls.
        negative_alpha: The weight of the cache of uncertain features.
    """

    views = option("TEST.N_AUGMENTATIONS", 1, low=1)
    alpha = option("TDA.ALPHA", 2.0, low=0)
    beta = option("TDA.BETA", 5.0, low=0)
    negative_alpha = option("TDA.NEGATIVE_ALPHA", 0.117, low=0)
    needs_text_tower = True

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self.positive, self.negative = (_Cache(self.classes, shots, self.width) for shots in (3, 2))

    def _remember(self, feature: Tensor, logits: Tensor) -> None:
        probs, predicted = logits.softmax(1).mean(0), logits.mean(0).argmax()
        uncertainty = entropy(logits.log_softmax(1).logsumexp(0))
        self.positive.offer(int(predicted), feature, uncertainty, F.one_hot(predicted, self.classes))
        if UNCERTAIN[0] < uncertainty / math.log2(self.classes) < UNCERTAIN[1]:
            self.negative.offer(int(predicted), feature, uncertainty, probs > LIKELY)

    def _views_of_each(self, images: Tensor) -> Iterable[tuple[Tensor, Tensor]]:
        if self.views > 1:
            return map(self.embed_views, images)
        features, logits = self.embed(images)  # in one pass
        return zip(features[:, None], logits[:, None], strict=True)

    @torch.no_grad()
    def _answers(self, images: Tensor, remember: bool) -> Tensor:
        answers = []
        for features, logits in self._views_of_each(images):
            kept = by_confidence(logits, self.selection)[0]
            feature, logits = features[kept].mean(0), logits[kept]
            if remember:  # first, so an image can match itself
                self._remember(feature, logits)
            with without_autocast(images):
                support, against = self.positive(feature, self.beta), self.negative(feature, 1.0)
            answers.append(logits.mean(0) + self.alpha * support - self.negative_alpha * against)
        return torch.stack(answers)

    def adapt(self, images: Tensor) -> Tensor:
        return self._answers(images, remember=True)

    def predict(self, images: Tensor) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            return self._answers(images, remember=False)
