"""Adapted against unadapted, on a few labelled images."""

import math
from typing import Any

import torch
from torch import Tensor

from tta_plugins.errors import UserError
from tta_plugins.methods.clesp_distil import image_keys
from tta_plugins.methods.parts import voting
from tta_plugins.methods.parts.sizes import in_one_size
from tta_plugins.methods.parts.state import snapshot
from tta_plugins.methods.wrappers.schedule import Schedule

_LABELLED_SHARE = 0.25  # of a batch: the stream's own images then decide its statistics


def as_labels(labels: Any, count: int, classes: int) -> Tensor:
    try:
        numbers = torch.as_tensor(labels).cpu()
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError("The labels must be class numbers, one for each image.") from error
    if numbers.shape != (count,) or numbers.is_floating_point():
        raise UserError(f"{count} images need as many class numbers; not {numbers.dtype}, {tuple(numbers.shape)}.")
    if not 0 <= numbers.min() <= numbers.max() < classes:
        raise UserError(f"A label is not from 0 to {classes - 1}.")
    return numbers.long()


def order_by_content(images: Tensor) -> list[int]:
    """A shuffle that is the same whatever order the images came in."""
    return sorted(range(len(images)), key=image_keys(images).__getitem__)


def answers_in_service(schedule: Schedule, images: Tensor, last_batch: Tensor) -> Tensor:
    """The classes that the images would get in the place of some of the last batch. Nothing is learned."""
    state, answers = snapshot(schedule), []
    others, step = in_one_size([last_batch], images.shape[2:]), math.ceil(_LABELLED_SHARE * len(last_batch))
    for few in images.split(step):
        try:
            with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
                torch.default_generator.manual_seed(0)
                logits = schedule(torch.cat([others[len(few) :], few]))
        finally:
            schedule.load_state_dict(state)
        answers.append(voting.combine(logits[:, -len(few) :], schedule.method.combine).argmax(1))
    return torch.cat(answers).cpu()


def paired_errors(wrong: Tensor, source_wrong: Tensor) -> dict[str, Any]:
    """The 95% interval is Agresti and Min's (2005), which holds for few images and few disagreements."""
    spoiled, mended = int((wrong & ~source_wrong).sum()) + 0.5, int((source_wrong & ~wrong).sum()) + 0.5
    count = len(wrong) + 2
    centre = (spoiled - mended) / count
    margin = 1.96 * math.sqrt(spoiled + mended - count * centre**2) / count
    low, high = 100 * max(centre - margin, -1), 100 * min(centre + margin, 1)
    error, source_error = (100 * int(each.sum()) / len(each) for each in (wrong, source_wrong))
    return {
        "samples": len(wrong),
        "error": error,
        "source_error": source_error,
        "difference": error - source_error,
        "interval": (low, high),
        "verdict": "hurts" if low > 0 else "helps" if high < 0 else "unsure",
    }
