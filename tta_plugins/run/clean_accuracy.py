"""Each member's accuracy on clean images, which shows wrong weights or a wrong normalisation."""

import numpy as np

from tta_plugins.catalogue import CLEAN, UNLABELLED
from tta_plugins.data.batches import Samples
from tta_plugins.errors import UserError
from tta_plugins.models.member import Member
from tta_plugins.protocols.ordering import choose_images
from tta_plugins.results.grid import Grid
from tta_plugins.run.inputs import Inputs


def _accuracy(member: Member, inputs: Inputs, samples: Samples) -> float:
    member.requires_grad_(False)
    batches = inputs.batches(samples, max(inputs.cfg.TEST.BATCH_SIZE, 64))
    return 100 * float(np.mean(np.concatenate([member(x).argmax(1).cpu() for x in batches]) == samples.labels))


def clean_accuracies(inputs: Inputs) -> Grid:
    images = inputs.dataset.domain(CLEAN, 0)
    if (images.labels == UNLABELLED).any():
        raise UserError("--check needs clean images in class folders.")
    samples = Samples.of(images, choose_images(images.labels, inputs.stream, inputs.classes))
    grid = Grid(f"Clean accuracy in %, on {len(samples):,} images", ["member", "measured", "published", "weights"], [])
    for spec, member in zip(inputs.specs, inputs.members, strict=True):
        accuracy, published = _accuracy(member, inputs, samples), member.published_accuracy
        weights = "published" if member.published else "other"
        grid.rows.append([member.name, f"{accuracy:.2f}", f"{published:.2f}" if published else "-", weights])
        if published and accuracy < published - 5 - 100 / len(samples) ** 0.5:
            grid.notes.append(f"{member.name} is far below its published figure. Check its weights, MEAN and STD.")
        elif spec.provider.is_users_code and not member.mean.any():
            grid.notes.append(f"{member.name} gets images in [0, 1]. If it was trained otherwise, set MEAN and STD.")
    return grid
