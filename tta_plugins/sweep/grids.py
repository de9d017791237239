"""A sweep's file: its configs, each with the grid that applies to it."""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tta_plugins.config import registry
from tta_plugins.config.finding import find_config, read_layers
from tta_plugins.config.keys import OPTIM_FIELDS
from tta_plugins.config.loading import Config, load_config
from tta_plugins.config.reading import Layer, flatten, read_mapping
from tta_plugins.errors import UserError, choose
from tta_plugins.methods.base import EnsembleMethod, Method
from tta_plugins.methods.parts.construction import argument_defaults

MOST_RUNS = 10_000
_METHOD = "MODEL.ADAPTATION"
Axes = dict[str, list[Any]]
Methods = Sequence[type[Method]]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


@dataclass(frozen=True)
class Entry:
    path: Path
    axes: Axes

    def points(self) -> list[Layer]:
        return [dict(zip(self.axes, values, strict=True)) for values in itertools.product(*self.axes.values())]

    def title(self, point: Layer) -> str:
        varied = [f"{key} {value}" for key, value in point.items() if len(self.axes[key]) > 1]
        return " ".join([f"{self.path.parent.name}/{self.path.name}", *varied])

    def config_at(self, point: Layer, overrides: Layer, methods: Methods) -> Config:
        """A key applies to the methods that have it. For the others, all its values give one run."""
        bare = {key: value for key, value in point.items() if key != "MODEL.ADD_VIEWS"}
        method = load_config(self.path, bare, overrides, beside=methods).method
        unread = [] if "optim" in argument_defaults(method) else [key for key in point if key in OPTIM_FIELDS]
        applying = (bare if issubclass(method, EnsembleMethod) else point) | {key: self.axes[key][0] for key in unread}
        return load_config(self.path, applying, overrides, beside=methods)


def _sections(content: dict[str, Any], known: Sequence[str], path: Path) -> dict[str, Any]:
    return {choose(f"key of the sweep {path}:", key, known): value for key, value in content.items()}


def _axes(grid: Any, path: Path) -> Axes:
    if not isinstance(grid or {}, dict):
        raise UserError(f"{path}: GRID must give keys lists of values.")
    axes = {key: _as_list(values) for key, values in flatten(grid or {}, str(path)).items()}
    for key, values in axes.items():
        if not values:
            raise UserError(f"{path}: GRID gives {key} no values.")
    return axes


def read_sweep(name: str, overrides: Layer) -> list[Entry]:
    """A config's own GRID replaces the common one key by key, and an override replaces both."""
    path, entries = find_config(name), []
    content = _sections(read_mapping(path), ("CFGS", "GRID"), path)
    for item in _as_list(content.get("CFGS") or [None]):
        fields = _sections(item, ("CFG", "GRID"), path) if isinstance(item, dict) else {"CFG": item}
        if not isinstance(fields.get("CFG"), str):
            raise UserError(
                f"{path} needs CFGS, a list of configs, and may have GRID, which gives keys lists of values. "
                "A config with a grid of its own is written {CFG: FILE, GRID: {KEY: [VALUES]}}."
            )
        axes = _axes(content.get("GRID"), path) | _axes(fields.get("GRID"), path)
        kept = {key: values for key, values in axes.items() if key not in overrides}
        entries.append(Entry(find_config(fields["CFG"], path.parent), kept))
    count = sum(math.prod(map(len, entry.axes.values())) for entry in entries)
    if count > MOST_RUNS:
        raise UserError(f"This sweep has {count:,} runs; the limit is {MOST_RUNS:,}.")
    return entries


def methods_in(entries: Sequence[Entry], overrides: Layer) -> Methods:
    """Those whose keys the sweep may name. One that does not load is reported with its own runs."""
    methods = []
    for entry in entries:
        with suppress(UserError):
            layers = [*(layer for _, layer in read_layers(entry.path)), entry.axes, overrides]
            named = [layer[_METHOD] for layer in layers if _METHOD in layer]
            methods += [registry.method_class(str(name).strip()) for last in named[-1:] for name in _as_list(last)]
    return methods
