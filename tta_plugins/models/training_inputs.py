"""What a checkpoint says of the images that it was trained on."""

import argparse
import math
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from tta_plugins.models.checkpoints import read_content, read_weights

_HOLDERS = ("args", "hyper_parameters", "hparams", "config", "cfg", "opt")
# In the order of preference. timm's script takes `input_size` over `img_size`.
_SIZES = ("input_size", "img_size", "image_size", "imgsz", "val_crop_size", "crop_size")
_POSITIONS = ("pos_embed", "encoder.pos_embedding", "embeddings.position_embeddings")
_PATCHES = ("patch_embed.proj.weight", "conv_proj.weight", "patch_embeddings.projection.weight")


class TrainingInputs(NamedTuple):
    size: tuple[int, int] | None = None  # height and width
    normalisation: tuple[list[float], list[float]] | None = None


def _numbers(value: Any) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    return values if all(isinstance(each, int | float) and not isinstance(each, bool) for each in values) else []


def _arguments(content: Any) -> dict[str, Any]:
    """Those that the training script saved, beside the weights or in a holder."""
    found = dict(content) if isinstance(content, Mapping) else {}
    for holder in (found.get(name) for name in _HOLDERS):
        holder = vars(holder) if isinstance(holder, argparse.Namespace) else holder
        found = (dict(holder) if isinstance(holder, Mapping) else {}) | found
    return found


def _side_of_a_vit(weights: Mapping[str, Tensor]) -> int:
    """By its number of positions, of which up to five belong to no patch."""
    positions = [value for name, value in weights.items() if name.endswith(_POSITIONS) and value.dim() == 3]
    patches = [value for name, value in weights.items() if name.endswith(_PATCHES) and value.dim() == 4]
    if len(positions) != 1 or len(patches) != 1 or any("backbone." in name for name in weights):
        return 0
    across = math.isqrt(count := positions[0].shape[1])
    return across * patches[0].shape[-1] if count - across**2 <= 5 else 0


@lru_cache(16)
def _read(path: Path, changed_at: int) -> TrainingInputs:
    arguments = _arguments(read_content(path))
    sizes = [sides[-2:] for name in _SIZES if (sides := _numbers(arguments.get(name))) and min(sides[-2:]) >= 8]
    sizes += [[side]] if (side := _side_of_a_vit(read_weights(path))) else []
    mean, std = (_numbers(arguments.get(name)) for name in ("mean", "std"))
    is_stated = len(mean) == len(std) in (1, 3) and min(std) > 0
    return TrainingInputs((int(sizes[0][0]), int(sizes[0][-1])) if sizes else None, (mean, std) if is_stated else None)


def training_inputs(checkpoint: Path | None) -> TrainingInputs:
    return (
        _read(checkpoint.resolve(), checkpoint.stat().st_mtime_ns)
        if checkpoint and checkpoint.is_file()
        else TrainingInputs()
    )
