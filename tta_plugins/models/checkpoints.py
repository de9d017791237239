"""Checkpoints as people save them. Nothing in one is ever executed, and every key must match."""

import argparse
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from tta_plugins.errors import UserError
from tta_plugins.models.filters import VIEW
from tta_plugins.models.member import Member
from tta_plugins.utils.files import replacing

log = logging.getLogger(__name__)
_WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "last")
_HEAD = re.compile(r"(^|\.)(fc|heads?|classifier|linear)\.(?!.*(attn|mlp|blocks))")
_AVERAGES = ("state_dict_ema", "model_ema")


@contextmanager
def harmless_extras() -> Iterator[None]:
    """Training scripts often store their arguments and a NumPy accuracy beside the weights."""
    scalar = np.float64().__reduce__()[0]
    dtypes = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    allowed: list[Any] = [argparse.Namespace, np.dtype, scalar, (scalar, "numpy.core.multiarray.scalar"), *dtypes]
    with torch.serialization.safe_globals(allowed):
        yield


def save(content: Any, path: Path) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        torch.save(content, file)


def _unreadable(path: Path, error: Exception) -> UserError:
    with path.open("rb") as file:
        if file.read(64).lstrip().startswith(b"<"):
            return UserError(f"{path} is an HTML page, not a checkpoint.")
    if found := re.search(r"GLOBAL ([\w.]+)|but got <class '([\w.]+)'>", str(error)):
        return UserError(
            f"{path} holds more than weights: a {found[1] or found[2]}, and loading that could run code. If you trust "
            "the file, load it with weights_only=False and save its state dict alone."
        )
    return UserError(f"{path} is truncated, or is not a checkpoint.")


def read_content(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"There is no checkpoint {path}.")
    try:
        with harmless_extras():
            safetensors = path.suffix.lower() == ".safetensors"
            return load_file(path) if safetensors else torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # each reader has its own errors, and pickle's are open-ended
        raise _unreadable(path, error) from error


def _state_dicts(path: Path) -> dict[str, dict[str, Tensor]]:
    """By the key that it was under: the file's state dict, and before it its moving average if it has one."""
    content = read_content(path)
    found: dict[str, Any] = {}
    while isinstance(content, Mapping):
        found |= {key: content[key] for key in _AVERAGES if isinstance(content.get(key), Mapping)}
        if not (inner := [key for key in _WRAPPERS if isinstance(content.get(key), Mapping)]):
            found[""] = content
            break
        content = content[inner[0]]
    found = {key: dict(state) for key, state in found.items() if state and all(map(torch.is_tensor, state.values()))}
    if not found:
        raise UserError(f"{path} holds no state dict, either bare or under one of: {', '.join(_WRAPPERS)}.")
    return found


def read_weights(path: Path) -> dict[str, Tensor]:
    return list(_state_dicts(path).values())[-1]


def classes_in(path: Path) -> int:
    """By the weights of its head: the last layer that is named like one, or else the last of all."""
    layers = {name: value for name, value in read_weights(path).items() if value.dim() > 1 and name != VIEW}
    # A safetensors file is sorted by name, so the numbers of a head's layers decide.
    heads = list(filter(_HEAD.search, layers))
    last = max(heads, key=lambda name: ("aux" not in name.lower(), "classifier" in name, name), default=None)
    return len(layers[last or list(layers)[-1]]) if layers else 0


def _matching(
    weights: dict[str, Tensor], wanted: Mapping[str, Tensor], path: Path
) -> tuple[dict[str, Tensor], list[str]]:
    """The network's part of the weights under its own names, and the keys outside that part."""
    weights = {name.replace("_orig_mod.", ""): value for name, value in weights.items()}  # torch.compile's
    needed = [name for name in wanted if not name.endswith("num_batches_tracked")]
    # DataParallel puts the network under `module.`, and Lightning under whatever attribute holds it.
    prefixes = {name.removesuffix(key) for name in weights for key in needed[:1] if f".{name}".endswith(f".{key}")}
    whole = sorted(prefix for prefix in prefixes if all(prefix + key in weights for key in needed))
    if len(whole) > 1 and "" not in whole:
        raise UserError(f"{path} holds the network more than once, under {' and '.join(whole)} Save one alone.")
    prefix = min(whole or prefixes or [""], key=len)
    inside = {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}
    problems = {
        "missing": [name for name in needed if name not in inside],
        "unexpected": [name for name in inside if name not in wanted],
        "of another shape": [name for name in inside if name in wanted and inside[name].shape != wanted[name].shape],
    }
    if any(problems.values()):
        found = "; ".join(f"{len(names)} {kind} ({', '.join(names[:3])})" for kind, names in problems.items() if names)
        raise UserError(f"The keys of {path} do not match the network: {found}.")
    return inside, [name for name in weights if not name.startswith(prefix)]


def load_weights(network: nn.Module, path: Path) -> None:
    states = _state_dicts(path)
    for key, state in states.items():
        if VIEW in state:
            vars(network)[VIEW] = state.pop(VIEW)
        try:
            weights, outside = _matching(state, network.state_dict(), path)
            break
        except UserError:
            if key == list(states)[-1]:
                raise
            log.info("%s: its %s does not match the network, and is not used.", path, key)
    if key:
        log.info("%s: using the moving average of the weights, %s, as timm does.", path, key)
    if outside:
        log.info("%s: left out %d key(s) outside the network: %s.", path, len(outside), ", ".join(outside[:5]))
    network.load_state_dict(weights)


def with_checkpoint(member: Member, checkpoint: Path | None) -> Member:
    if checkpoint:
        load_weights(member.network, checkpoint)
        member.published = False
    return member
