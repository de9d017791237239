"""A method joined to its inputs: the two things that every protocol does with them."""

import sys
import time
import warnings
from copy import deepcopy

from tqdm import tqdm

from tta_plugins import machine
from tta_plugins.assembly import build_schedule
from tta_plugins.data.batches import Samples
from tta_plugins.inputs import Inputs
from tta_plugins.methods.per_member import PerMember
from tta_plugins.methods.schedule import Schedule
from tta_plugins.methods.source import Source
from tta_plugins.progress import Progress
from tta_plugins.protocols.scoring import Scorer

_SMALL_BATCH = 8


class Experiment:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.cfg = inputs, inputs.cfg
        cfg = self.cfg
        together = max(cfg.TEST.BATCH_SIZE, cfg.TEST.WINDOW_LENGTH)
        self.evaluation_batch = cfg.OFFLINE.EVAL_BATCH_SIZE if cfg.SETTING == "offline" else together
        if cfg.SETTING == "offline":
            self.unadapted = Schedule(PerMember([Source(deepcopy(member)) for member in inputs.members]))
        machine.seed_all(cfg.RNG_SEED)
        source = inputs.batches(inputs.source, together) if inputs.source else ()
        self.schedule = build_schedule(inputs.config, inputs.members, inputs.classes, source)
        if together < _SMALL_BATCH and self.schedule.needs_batches:
            message = f"Batch statistics of {together} image(s) are poor. At batch 1, set TEST.WINDOW_LENGTH."
            warnings.warn(message, stacklevel=1)
        self.bar: tqdm | None = None

    @property
    def combine(self) -> str:
        return self.cfg.MODEL.COMBINE

    @property
    def member_names(self) -> list[str]:
        return [member.name for member in self.inputs.members]

    def show_progress(self, total: int, done: int) -> tqdm:
        interval = 0.5 if sys.stderr.isatty() else 30
        self.bar = tqdm(total=total, initial=done, unit="image", mininterval=interval, leave=False, smoothing=0)
        return self.bar

    def adapt(self, samples: Samples, progress: Progress, title: str) -> Scorer:
        """The one online loop. The method gets the images; the labels go to the scorer."""
        scorer = Scorer(samples.labels, self.combine)
        for images in self.inputs.batches(samples, self.cfg.TEST.BATCH_SIZE):
            start = time.perf_counter()
            logits = self.schedule(images)  # it checks its logits, so the device has finished when it returns
            progress.seconds += time.perf_counter() - start
            scorer.add(logits)
            if self.bar is not None:
                self.bar.set_description_str(f"{title} {scorer.running_error()}", refresh=False)
                self.bar.update(len(images))
        progress.peak_memory_mb = max(progress.peak_memory_mb, machine.peak_memory_mb(self.inputs.device))
        return scorer

    def evaluate(self, samples: Samples, source: bool = False) -> Scorer:
        """Score without learning: the members as they are now, or, offline, as they were at the start."""
        scorer = Scorer(samples.labels, self.combine)
        for images in self.inputs.batches(samples, self.evaluation_batch):
            scorer.add((self.unadapted if source else self.schedule).predict(images))
        return scorer
