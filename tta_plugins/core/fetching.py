"""Bringing small results back from the device. Each transfer makes the CPU wait until the device has caught up."""

from collections.abc import Sequence

import torch
from torch import Tensor


def on_cpu(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Copies of tensors that share a device, made with one transfer."""
    flat = torch.cat([each.flatten() for each in tensors]).cpu()
    parts = flat.split([each.numel() for each in tensors])
    return [part.view(each.shape) for part, each in zip(parts, tensors, strict=True)]
