"""Images per second and peak memory, beside a plain eager float32 loop."""

import itertools
import sys
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from tta_plugins import speed
from tta_plugins.config.loading import load_config
from tta_plugins.config.reading import find_config, read_overrides
from tta_plugins.errors import UserError, choose
from tta_plugins.hosts import marsden
from tta_plugins.processes import fresh_processes
from tta_plugins.results.grid import Grid


def _alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, fresh_processes()) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool as error:
            raise UserError("A measurement was killed, perhaps for lack of memory. Lower --batch-sizes.") from error


def main(arguments: Namespace) -> None:
    first, overrides = find_config(arguments.cfg), read_overrides(arguments.overrides)
    names = arguments.methods.lower().split(",") if arguments.methods else []
    paths = [find_config(f"{name.strip()}.yaml", first.parent) for name in names] or [first]
    sizes = [{"TEST.BATCH_SIZE": size} for size in arguments.batch_sizes.split(",")] if arguments.batch_sizes else [{}]
    precisions = [choose("precision", name, ("float32", "bfloat16")) for name in arguments.precisions.split(",")]
    checkout = arguments.marsden and marsden.find_checkout(arguments.marsden)
    cases = [
        (path, [overrides, size], load_config(path, overrides, size)) for path, size in itertools.product(paths, sizes)
    ]
    header = [
        "method",
        "batch",
        "loop",
        "images/s",
        "x plain",
        *["x Marsden"] * bool(checkout),
        "memory (MB)",
        "outside",
    ]
    grid = Grid("", header, [], ["`outside` is the share of the time spent loading and scoring."])
    for path, layers, config in cases:
        print(f"Measuring {path.stem} at batch {config.cfg.TEST.BATCH_SIZE}", file=sys.stderr, flush=True)
        loops = {"plain": _alone(speed.measure, path, [*layers, speed.PLAIN], arguments.steps)}
        if checkout and (theirs := _alone(speed.measure_marsden, checkout, path, layers, arguments.steps)):
            loops["Marsden"] = theirs
        for precision in precisions:
            chosen = [*layers, {"MIXED_PRECISION": precision == "bfloat16"}]
            loops[precision] = _alone(speed.measure, path, chosen, arguments.steps)
        for loop, (rate, memory, outside, device) in loops.items():
            references = [loops.get(name) for name in ("plain", "Marsden")[: 1 + bool(checkout)]]
            ratios = [f"{rate / other.images_per_second:.2f}" if other else "-" for other in references]
            figures = [f"{rate:.1f}", *ratios, f"{memory:.0f}", "-" if outside is None else f"{outside:.1%}"]
            grid.rows.append([path.stem, str(config.cfg.TEST.BATCH_SIZE), loop, *figures])
            grid.title = f"{arguments.steps} batches after one to warm up, on {device}"
    print(grid.to_text())
