"""What `compare` makes of a few labels."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tta_plugins.errors import UserError
from tta_plugins.names import IGNORED
from tta_plugins.records.predictions import confusion_matrix, miou


def as_labels(labels: Any, shape: tuple[int, ...], classes: int) -> Tensor:
    """Class numbers, or a segmenter's masks."""
    try:
        numbers = torch.as_tensor(labels).cpu()
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError("The labels must be class numbers, one for each image.") from error
    if numbers.shape != shape or numbers.is_floating_point():
        raise UserError(f"The images need class numbers of shape {shape}; not {numbers.dtype}, {tuple(numbers.shape)}.")
    if ((numbers < 0) | (numbers.long() >= classes) & ((numbers != IGNORED) | (len(shape) == 1))).any():
        raise UserError(f"A label is not from 0 to {classes - 1}.")
    return numbers.long()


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


def paired_mious(maps: Tensor, classes: int) -> dict[str, Any]:
    """Of the adapted answers, the unadapted ones and the masks, each (frames, pixels). The bootstrap draws frames."""
    frames, masks = maps.transpose(0, 1).numpy(), maps[2]
    matrices = np.array([[confusion_matrix(mask, each, classes) for each in both] for *both, mask in frames])
    drawn = np.random.default_rng(0).integers(len(masks), size=(200, len(masks)))
    ours, theirs = miou(matrices.sum(0))
    low, high = np.nanpercentile([np.subtract(*miou(matrices[rows].sum(0))) for rows in drawn], [2.5, 97.5]).tolist()
    verdict = "unsure" if len(masks) < 3 or low <= 0 <= high else "helps" if low > 0 else "hurts"
    scores = {"miou": float(ours), "source_miou": float(theirs), "difference": float(ours - theirs)}
    return {"samples": len(masks), **scores, "interval": (low, high), "verdict": verdict}
