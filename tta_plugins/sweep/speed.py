"""Images per second and peak memory. Each measurement has a process of its own, as the allocator's settings stick."""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from yacs.config import CfgNode

from tta_plugins.config.files import Layer, nest
from tta_plugins.config.loading import load_config
from tta_plugins.config.registry import PEERS_NAMES
from tta_plugins.data.batches import Samples
from tta_plugins.errors import UserError, explaining
from tta_plugins.report.formats import Grid
from tta_plugins.run import device
from tta_plugins.run.checkpoint import Checkpoint
from tta_plugins.run.inputs import Inputs
from tta_plugins.run.loop import OnlineLoop
from tta_plugins.run.values import ValueLog
from tta_plugins.sweep import marsden
from tta_plugins.utils.console import logged_warnings
from tta_plugins.utils.files import fresh_processes

_WITHOUT_OUR_SWITCHES = {"SPEED.CHANNELS_LAST": "never", "SPEED.KEEP_MEMORY": False, "MIXED_PRECISION": False}


class Measurement(NamedTuple):
    images_per_second: float  # of the method alone
    peak_memory_mb: float
    outside: float | None  # the share of the time spent loading and scoring
    device: str


def _warm_up_and_timed(inputs: Inputs, steps: int) -> tuple[Samples, Samples]:
    """From the first domain, which repeats if it is too short."""
    samples, size = inputs.samples(inputs.stages[0]), inputs.config["TEST.BATCH_SIZE"]
    positions = np.arange((steps + 1) * size) % len(samples)
    return samples.take(positions[:size]), samples.take(positions[size:])


@logged_warnings()
def measure(path: Path, layers: list[Layer], steps: int) -> Measurement:
    with device.explaining_device_errors(), TemporaryDirectory() as folder:
        inputs = Inputs(load_config(path, *layers))
        loop = OnlineLoop(inputs)
        loop.values = ValueLog(Path(folder), "none", {})
        warm_up, timed = _warm_up_and_timed(inputs, steps)
        loop.adapt(inputs.stages[0], warm_up, Checkpoint(Path()))
        checkpoint, start = Checkpoint(Path()), time.perf_counter()
        loop.adapt(inputs.stages[0], timed, checkpoint)
        outside = 1 - checkpoint.seconds / (time.perf_counter() - start)
    rate = len(timed) / checkpoint.seconds
    return Measurement(rate, checkpoint.peak_memory_mb, outside, device.describe(inputs.device))


@logged_warnings()
def measure_marsden(checkout: Path, path: Path, layers: list[Layer], steps: int) -> Measurement | None:
    """The framework's own class on each of the same members and batches; None if it has no such method."""
    config = load_config(path, *layers, _WITHOUT_OUR_SWITCHES)
    inputs, values, size = Inputs(config), marsden.host_values(config), config["TEST.BATCH_SIZE"]
    parts = _warm_up_and_timed(inputs, steps)
    warm_up, timed = ([images.contiguous() for images in inputs.batches(part, size)] for part in parts)
    source = [(images.contiguous(),) for images in inputs.batches(inputs.source, size)] if inputs.source else []
    conf = marsden.enter(checkout)
    registry = import_module("utils.registry").ADAPTATION_REGISTRY
    name = config["MODEL.ADAPTATION"]
    name = next((theirs for theirs, ours in PEERS_NAMES.items() if ours == name), name)
    if name not in registry.registered_names():
        return None
    conf.cfg.merge_from_other_cfg(CfgNode(marsden.known_to(conf.cfg, nest(values))))
    # Its EATA cannot call its own loader of source images, so it gets ours.
    vars(import_module("methods.eata"))["get_source_loader"] = lambda **wishes: (None, source)
    methods: list[Any] = []

    def seconds(batches: list[torch.Tensor]) -> float:
        start = time.perf_counter()
        with torch.no_grad():
            for images in batches:
                for method in methods:
                    method(images).cpu()
        return time.perf_counter() - start

    with explaining(f"The framework's own {name} fails", TypeError, RuntimeError):
        for member in inputs.members:
            vars(member)["model_preprocess"] = None
            methods.append(registry.get(name)(cfg=conf.cfg, model=member, num_classes=inputs.classes))
        seconds(warm_up)
    rate = steps * size / seconds(timed)
    return Measurement(rate, device.peak_memory_mb(inputs.device), None, device.describe(inputs.device))


def _alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, fresh_processes()) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool as error:
            raise UserError("A measurement was killed, perhaps for lack of memory. Lower --batch-sizes.") from error


def _trial(
    path: Path, layers: list[Layer], precisions: Sequence[str], steps: int, checkout: Path | None
) -> dict[str, Measurement]:
    """One measurement of each loop."""
    theirs = _alone(measure_marsden, checkout, path, layers, steps) if checkout else None
    loops = {"Marsden": theirs} if theirs else {}
    for precision in precisions:
        loops[precision] = _alone(measure, path, [*layers, {"MIXED_PRECISION": precision == "bfloat16"}], steps)
    return loops


def speed_table(
    cases: Sequence[tuple[Path, list[Layer]]], precisions: Sequence[str], steps: int, trials: int, checkout: Path | None
) -> Grid:
    """Each case is a config and its overrides."""
    sizes = [load_config(path, *layers)["TEST.BATCH_SIZE"] for path, layers in cases]
    references = ["first", "Marsden"] if checkout else ["first"]
    header = ["method", "batch", "loop", "images/s", *(f"x {name}" for name in references), "memory (MB)", "outside"]
    notes = ["`x first` compares with the first row.", "`outside` is the share of the time spent loading and scoring."]
    grid, first = Grid("", header, [], notes), None
    for (path, layers), size in zip(cases, sizes, strict=True):
        print(f"Measuring {path.stem} at batch {size}", file=sys.stderr, flush=True)
        tried = [_trial(path, layers, precisions, steps, checkout) for _ in range(trials)]
        loops = {
            loop: sorted(trial[loop] for trial in tried)[(trials - 1) // 2] for loop in tried[0]
        }  # the median rate
        first = first or next(iter(loops.values()))
        beside = [first, loops.get("Marsden")] if checkout else [first]
        for loop, (rate, memory, outside, where) in loops.items():
            ratios = [f"{rate / other.images_per_second:.2f}" if other else "-" for other in beside]
            figures = [f"{rate:.1f}", *ratios, f"{memory:.0f}", "-" if outside is None else f"{outside:.1%}"]
            grid.rows.append([path.stem, str(size), loop, *figures])
            grid.title = f"The median of {trials} trial(s) of {steps} batches, after one to warm up, on {where}"
    return grid
