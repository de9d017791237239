"""AdaContrast: pseudo-labels from neighbours, and MoCo's contrast (Chen et al., 2022, arXiv:2204.10377)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.augment import flipped_at_random, moco_view
from tta_plugins.core.averaging import frozen_copy, move_towards, weights_and_biases
from tta_plugins.core.features import FeatureMethod, same_draws
from tta_plugins.core.kept import KeptBuffers
from tta_plugins.core.norm import tracking_statistics, use_batch_statistics, using
from tta_plugins.core.optim import Optim
from tta_plugins.declarations import TEACHER_MOMENTUM, option, register

SEEN_BEFORE_REFINING = 1024


class Queues(KeptBuffers):
    """Of the last images: the contrastive loss's keys and their labels, and the neighbours' features and answers."""

    keys: Tensor
    key_labels: Tensor
    bank_features: Tensor
    bank_probs: Tensor
    seen: Tensor

    def __init__(self, size: int, width: int, classes: int) -> None:
        with same_draws():
            keys, key_labels = F.normalize(torch.randn(size, width)), torch.randint(classes, (size,))
        features, probs = torch.zeros(size, width), torch.zeros(size, classes)
        super().__init__(
            keys=keys, key_labels=key_labels, bank_features=features, bank_probs=probs, seen=torch.tensor(0)
        )


@register("adacontrast", "AdaContrast")
class AdaContrast(FeatureMethod):
    """Trains all weights on its neighbours' pseudo-labels and a contrastive loss (Chen et al., 2022).

    It predicts a batch after learning from it, with stored statistics that have followed the stream.

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, SGD at 2e-4.
        queue_size: How many earlier features it keeps.
        neighbours: Those that vote on an image's pseudo-label.
        label_weight: Of the cross-entropy to the pseudo-labels.
        contrast_weight: Of the contrastive loss.
        diversity_weight: Of the loss that spreads a batch over the classes.
        crop: Whether the strong augmentation also crops.
        temperature: Of the contrastive loss.
        teacher_momentum: The share of its own weights that the teacher keeps at each step.
    """

    queue_size = option("ADACONTRAST.QUEUE_SIZE", 16384, low=1, high=1_000_000)
    neighbours = option("ADACONTRAST.NUM_NEIGHBORS", 10, low=1)
    label_weight = option("ADACONTRAST.ALPHA", 1.0, low=0)
    contrast_weight = option("ADACONTRAST.BETA", 1.0, low=0)
    diversity_weight = option("ADACONTRAST.ETA", 1.0, low=0)
    crop = option("ADACONTRAST.CROP", False)
    teacher_momentum = TEACHER_MOMENTUM
    temperature = option("CONTRAST.TEMPERATURE", 0.07, above=0)
    predicts_first = False

    def __init__(self, model: nn.Module, optim: Optim = Optim("SGD", 2e-4, weight_decay=1e-4), **options: Any) -> None:
        super().__init__(model, **options)
        self.teacher = frozen_copy(self.model)
        use_batch_statistics(self.teacher)
        added: list[nn.Parameter] = getattr(self.model.network, "added_parameters", list)()
        self.optimizer = optim([*weights_and_biases(model), *added], dict.fromkeys(added, 10 * optim.lr))
        self.queues = Queues(self.queue_size, self.width, self.classes).to(self.model.mean.device)

    def _remember(self, memory: Tensor, rows: Tensor) -> None:
        places = (self.queues.seen + torch.arange(len(rows), device=rows.device)) % len(memory)
        memory[places[-len(memory) :]] = rows[-len(memory) :].to(memory.dtype)

    @torch.no_grad()
    def _pseudo_labels(self, weak: Tensor) -> Tensor:
        features, logits = self.embed(weak)
        if (seen := int(self.queues.seen)) < SEEN_BEFORE_REFINING:
            return logits.argmax(1)
        likeness = features @ self.queues.bank_features[:seen].float().T
        return self.queues.bank_probs[likeness.topk(min(self.neighbours, likeness.shape[1])).indices].mean(1).argmax(1)

    def _contrast(self, queries: Tensor, keys: Tensor, labels: Tensor) -> Tensor:
        """Earlier keys of an image's own class are not held against it."""
        others = (queries @ self.queues.keys.float().T).masked_fill(
            labels[:, None] == self.queues.key_labels, -torch.inf
        )
        scores = torch.cat([(queries * keys).sum(1, keepdim=True), others.float()], dim=1) / self.temperature
        return -scores.log_softmax(1)[:, 0].mean()

    def adapt(self, images: Tensor) -> Tensor:
        weak, strong, other = flipped_at_random(images), moco_view(images, self.crop), moco_view(images, self.crop)
        self.model.head_layer(images)  # finding it takes a pass, which the statistics must not follow
        with using(tracking_statistics, self.model):
            labels = self._pseudo_labels(weak)
            queries, logits = self.embed(strong)
        move_towards(self.teacher.parameters(), self.model.parameters(), 1 - self.teacher_momentum)
        keys = F.normalize(self.embed(other, self.teacher)[0])
        # The original, too, writes the labels before the loss and the keys after.
        self._remember(self.queues.key_labels, labels)
        mix = logits.softmax(1).mean(0)
        self.optimizer.minimise(
            self.label_weight * F.cross_entropy(logits, labels)
            + self.contrast_weight * self._contrast(F.normalize(queries), keys, labels)
            + self.diversity_weight * (mix * (mix + 1e-8).log()).sum()
        )
        with torch.no_grad():
            features, logits = self.embed(weak, self.teacher)
            self._remember(self.queues.keys, keys)
            self._remember(self.queues.bank_features, F.normalize(features))
            self._remember(self.queues.bank_probs, logits.softmax(1))
            self.queues.seen += len(images)
            return self.predict(images)
