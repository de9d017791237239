"""What a run has finished so far, saved so that a killed run can go on.

`checkpoint.pt` holds the method and the totals. Each finished stage is written once, to `checkpoint/<number>.pt`.
"""

import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tta_plugins.config.config import Config
from tta_plugins.core.adapter import Adapter
from tta_plugins.data.batches import Samples
from tta_plugins.data.streams import Stage
from tta_plugins.errors import StaleError, UserError
from tta_plugins.metrics.scores import Columns
from tta_plugins.migrate.checkpoints import format_1_inputs, format_1_stages, upgraded_progress
from tta_plugins.models.checkpoints import save
from tta_plugins.records import predictions
from tta_plugins.run.provenance import TO_RERUN, Provenance
from tta_plugins.run.values import ValueLog
from tta_plugins.utils.files import tensors_hash

FORMAT = 3
_COUNTS = ("seconds", "streamed", "forwarded", "backpropagated", "peak_memory_mb", "busy_for")
_TOTALS = (*_COUNTS, "revisions", "warnings", "epochs", "logged", "within_stage", "kept_state")


def _read(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load skips the checksums
                raise ValueError("a checksum is wrong")
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # pickle's errors are open-ended
        raise UserError(f"{path} is damaged, so the run cannot resume. {TO_RERUN}") from error


def _kept_images(state: dict[str, Any]) -> dict[str, list[tuple[Any, Any]]]:
    return {name: items for name, items in state.items() if name.endswith(".kept_images")}


def _without_pixels(state: dict[str, Any]) -> dict[str, Any]:
    """An image that the method keeps is saved as its fingerprint, by which it is found in the stream again."""
    kept = _kept_images(state).items()
    return state | {name: [(_key(image), note) for image, note in items] for name, items in kept}


def _key(image: Tensor) -> str:
    return tensors_hash([(255 * image).round()])  # the same on every device


def _find_pixels(states: list[dict[str, Any]], stream: Iterator[Tensor]) -> None:
    lists = [items for state in states for items in _kept_images(state).values()]
    wanted, found = {key for items in lists for key, _ in items if isinstance(key, str)}, dict[str, Tensor]()
    while len(found) < len(wanted):
        image = next(stream)
        if (key := _key(image)) in wanted:
            found[key] = image.clone()
    for items in lists:
        items[:] = [(found[key] if isinstance(key, str) else key, note) for key, note in items]


@dataclass
class Checkpoint:
    path: Path
    inputs: list[str] = field(default_factory=list)  # a fingerprint of what all stages share, then one of each
    stages: list[dict[str, Any]] = field(default_factory=list)  # of each finished one: `domains` and `predicted`
    domains: list[dict[str, Any]] = field(default_factory=list)  # those of all stages
    stages_saved: int = 0
    seconds: float = 0.0
    revisions: list[int] = field(default_factory=list)  # of the method, on the work so far
    streamed: int = 0  # images given to the method
    forwarded: int = 0  # images that it put through a member
    backpropagated: int = 0  # those of them with a gradient
    peak_memory_mb: float = 0.0
    warnings: list[str] = field(default_factory=list)
    busy_for: int = 0  # batches, under a time limit
    epochs: list[dict[str, Any]] = field(default_factory=list)  # of the offline stage under way
    kept_state: dict[str, Any] = field(default_factory=dict)  # the weights that it would hand back
    within_stage: dict[str, Any] = field(default_factory=dict)  # of the online stage under way
    logged: dict[str, Any] = field(default_factory=dict)  # the state of the `ValueLog`

    @property
    def stages_done(self) -> int:
        return len(self.stages)

    def add_stage(
        self, stage: Stage, samples: Samples, columns: Columns, config: Config, extras: dict[str, Any]
    ) -> None:
        task, domains = config.task, []
        for number, (name, severity) in enumerate(stage.domains):
            own = task.of_domain(columns, samples.domains == number, number)
            visit = {"name": name, "severity": severity, "round": stage.round}
            domains.append(visit | task.summarise(own, config["MODEL.COMBINE"]) | extras)
        places = {"domain": len(self.domains) + samples.domains, "index": samples.indices}
        kept = predictions.compact(columns | places, task)
        if "confidence" in columns:
            kept["confidence"] = columns["confidence"]  # unrounded, for the CSV
        stored = {name: torch.from_numpy(values) for name, values in kept.items()}
        self.stages.append({"domains": domains, "predicted": stored})
        self.domains += domains
        self.epochs, self.kept_state, self.within_stage = [], {}, {}

    def columns(self) -> Columns:
        return predictions.join([{k: values.numpy() for k, values in s["predicted"].items()} for s in self.stages])

    def _stage_path(self, number: int) -> Path:
        return self.path.with_suffix("") / f"{number}.pt"

    def save(self, adapter: Adapter | None, values: ValueLog) -> None:
        """`adapter` is None when the next stage resets it anyway."""
        for number in range(self.stages_saved, self.stages_done):
            save(self.stages[number] | {"inputs": self.inputs[1 + number]}, self._stage_path(number))
        under_way = self.inputs[1 + self.stages_done :][:1] if self.epochs or self.within_stage else []
        self.logged = values.state()
        head = {"format": FORMAT, "stages": self.stages_done, "inputs": [self.inputs[0], *under_way]}
        totals = {name: getattr(self, name) for name in _TOTALS}
        totals |= {name: _without_pixels(totals[name]) for name in ("kept_state", "within_stage")}
        state = _without_pixels(adapter.state_dict(images=True)) if adapter else {}
        save(head | {"progress": totals, "method": state}, self.path)
        self.stages_saved = self.stages_done

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        shutil.rmtree(self.path.with_suffix(""), ignore_errors=True)

    def resume(self, origin: Provenance, config: Config, adapter: Adapter, stream: Iterator[Tensor]) -> None:
        """`stream` gives the images that the run has met. It is read last, and only as far as is needed."""
        if not self.path.exists():
            return
        saved, inputs = _read(self.path), self.inputs
        if saved["format"] > FORMAT:
            raise UserError(f"{self.path} was written by a newer release of tta_plugins.")
        if saved["format"] == 1:
            self.stages, used = format_1_stages(saved)
            inputs = format_1_inputs(origin.weights, origin.signatures_by_stage)
        else:
            self.stages = [_read(self._stage_path(number)) for number in range(saved["stages"])]
            self.stages_saved = saved["stages"]
            shared, *under_way = saved["inputs"]
            used = [shared, *(stage["inputs"] for stage in self.stages), *under_way]
        if used != inputs[: len(used)]:  # an image that is still to come may have been mended
            other = "other weights or images, or other code"
            raise StaleError(f"{self.path.parent} holds an unfinished run on {other}. {TO_RERUN}")
        totals = upgraded_progress(saved["progress"], config.values)
        vars(self).update({name: totals[name] for name in _TOTALS if name in totals})
        self.domains = [domain for stage in self.stages for domain in stage["domains"]]
        _find_pixels([saved["method"], self.kept_state, self.within_stage], stream)
        if saved["method"]:
            adapter.load_state_dict(saved["method"])
