"""Remembered images of several sizes, as one batch."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def in_one_size(batches: Sequence[Tensor], size: tuple[int, ...] | None = None) -> Tensor:
    """By default the commonest size. The nearest pixel is taken, since averaging would smooth a corruption away."""
    size = size or Counter(batch.shape[2:] for batch in batches for _ in range(len(batch))).most_common(1)[0][0]
    return torch.cat([x if x.shape[2:] == size else F.interpolate(x, size, mode="nearest-exact") for x in batches])
