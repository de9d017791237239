"""Learning: the members' norm layers take a step on the images whose answers are sure and diverse."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tta_plugins.core.augment import in_one_size, per_image_view
from tta_plugins.core.averaging import RunningMean, SourceWeights, move_towards, replaced_by
from tta_plugins.core.kept import KeptImages
from tta_plugins.core.optim import Optimizer
from tta_plugins.core.state import keeping
from tta_plugins.methods.clesp_plus.constants import LEAST_BATCH, STEPS_TO_LEARN
from tta_plugins.methods.roid import certainty_and_diversity, soft_likelihood_ratio

_FULL_RATE_AT = 400  # images in a step. With fewer, the rate falls as their root


class Lesson(NamedTuple):
    """Images of one condition."""

    condition: int
    images: Tensor
    logits: Tensor  # their answers, of shape (members, images, classes)


class Recipe(NamedTuple):
    share: float  # of the images, that it learns from
    distance: Callable[[Tensor, Tensor], Tensor]  # from a member's logits for an augmented image, to the target's
    augment: bool
    flip: bool
    pull: float  # towards the source's weights, at each step


@keeping("steps")
class Learning(nn.Module):
    """All conditions share the weights. It keeps the source's, and the images that wait for the next step."""

    def __init__(self, trained: Sequence[Tensor], recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.source = SourceWeights(trained)
        self.mean_probs = RunningMean()
        self.waiting = KeptImages()  # each with its condition and its answer
        self.steps = 0

    @property
    def progress(self) -> float:
        return min(1.0, self.steps / STEPS_TO_LEARN)

    def undone(self, trained: Sequence[Tensor]) -> AbstractContextManager:
        """The members have the source's weights meanwhile."""
        return replaced_by(trained, self.source.values())

    def collect(self, lesson: Lesson) -> None:
        notes = [(lesson.condition, logits) for logits in lesson.logits.unbind(1)]
        self.waiting.items += zip(lesson.images.detach().clone(), notes, strict=True)

    def take_lessons(self, like: Tensor) -> list[Lesson]:
        """Once enough images wait. A condition with few is left out, as it learns under its batch's statistics."""
        if self.recipe.share * len(self.waiting.items) < LEAST_BATCH:
            return []
        waited, self.waiting.items, lessons = self.waiting.items, [], []
        for condition in dict.fromkeys(condition for _, (condition, _) in waited):
            own = [(image, logits) for image, (number, logits) in waited if number == condition]
            if self.recipe.share * len(own) >= LEAST_BATCH / 4:
                # Those that came with a saved state may be on another device.
                images = in_one_size([image[None].to(like) for image, _ in own])
                logits = torch.stack([logits.to(like.device) for _, logits in own], dim=1)
                lessons.append(Lesson(condition, images, logits))
        return lessons

    def choose(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The places of the images to learn from, and their weights. As in ROID, they are of the more diverse half."""
        certainty, diversity = certainty_and_diversity(logits, self.mean_probs, momentum=0.9)
        diverse = diversity.topk(len(logits) // 2).indices
        chosen = diverse[torch.randperm(len(diverse))[: round(self.recipe.share * len(logits))]]
        return chosen, (3 * certainty * diversity)[chosen].exp()

    def accumulate(
        self, optimizer: Optimizer, member: nn.Module, images: Tensor, target: Tensor, weights: Tensor
    ) -> Tensor:
        """Add one member's gradient on some images, with one graph alive at a time. Returns its loss."""
        optimizer.accumulate(sureness := (weights * soft_likelihood_ratio(member(images).float())).sum())
        augmented = per_image_view(images, self.recipe.flip) if self.recipe.augment else images
        optimizer.accumulate(consistency := (weights * self.recipe.distance(member(augmented), target)).sum())
        return (sureness + consistency).detach()

    def step(self, optimizer: Optimizer, loss: Tensor, images: int) -> None:
        """With the gradients of the `loss`, which were accumulated on so many images."""
        optimizer.apply_gradients(loss, lr_factor=math.sqrt(min(1, images / _FULL_RATE_AT)))
        move_towards(optimizer.trained, self.source.values(), self.recipe.pull)
        self.steps += 1
