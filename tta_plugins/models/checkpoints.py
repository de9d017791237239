"""Checkpoints as people save them. Nothing in one is ever executed, and every key must match."""

import argparse
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from tta_plugins.errors import UserError

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "last")
_PREFIXES = ("module.", "_orig_mod.", "model.")  # DataParallel, torch.compile, Lightning


@contextmanager
def harmless_extras() -> Iterator[None]:
    """Training scripts often store their arguments and a NumPy accuracy beside the weights."""
    scalar = np.float64().__reduce__()[0]
    dtypes = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    allowed: list[Any] = [argparse.Namespace, np.dtype, scalar, (scalar, "numpy.core.multiarray.scalar"), *dtypes]
    with torch.serialization.safe_globals(allowed):
        yield


def read_weights(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise UserError(f"There is no checkpoint {path}.")
    try:
        with harmless_extras():
            safetensors = path.suffix.lower() == ".safetensors"
            content: Any = load_file(path) if safetensors else torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # each reader has its own errors, and pickle's are open-ended
        with path.open("rb") as file:
            web_page = file.read(64).lstrip().startswith(b"<")
        cause = "an HTML page, not a checkpoint" if web_page else "truncated, or holds more than weights"
        raise UserError(f"{path} is {cause}. Download it again, or save `model.state_dict()`.") from error
    while isinstance(content, Mapping) and (inner := [k for k in _WRAPPERS if isinstance(content.get(k), Mapping)]):
        content = content[inner[0]]
    if not (isinstance(content, Mapping) and content and all(isinstance(value, Tensor) for value in content.values())):
        raise UserError(f"{path} holds no state dict, either bare or under one of: {', '.join(_WRAPPERS)}.")
    return dict(content)


def _without_prefixes(weights: dict[str, Tensor], wanted: set[str]) -> dict[str, Tensor]:
    while not wanted & weights.keys():
        shared = [prefix for prefix in _PREFIXES if all(name.startswith(prefix) for name in weights)]
        if not shared:
            break
        weights = {name.removeprefix(shared[0]): value for name, value in weights.items()}
    return weights


def load_weights(network: nn.Module, path: Path) -> None:
    wanted = network.state_dict()
    weights = _without_prefixes(read_weights(path), set(wanted))
    problems = {
        "missing": [name for name in wanted if name not in weights and not name.endswith("num_batches_tracked")],
        "unexpected": [name for name in weights if name not in wanted],
        "of another shape": [name for name in weights if name in wanted and weights[name].shape != wanted[name].shape],
    }
    if any(problems.values()):
        found = "; ".join(f"{len(names)} {kind} ({', '.join(names[:3])})" for kind, names in problems.items() if names)
        raise UserError(f"The keys of {path} do not match the network: {found}.")
    network.load_state_dict(weights)
