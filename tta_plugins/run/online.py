"""The online loop, and scoring without learning. The offline protocol is made of the same two."""

import time
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from tta_plugins.catalogue import domain_title
from tta_plugins.config.building import build_schedule
from tta_plugins.data.batches import Batches, LabelledBatches, Samples
from tta_plugins.methods.parts.norm_layers import count_adapting
from tta_plugins.methods.parts.optimizer import Optimizer
from tta_plugins.methods.source import Source
from tta_plugins.methods.wrappers.per_member import PerMember
from tta_plugins.methods.wrappers.schedule import Schedule
from tta_plugins.models.anatomy import is_transformer
from tta_plugins.models.copying import copy_of
from tta_plugins.models.member import Member
from tta_plugins.protocols.monitor import SOURCE_EVERY, Monitor
from tta_plugins.protocols.predictions import Columns
from tta_plugins.protocols.scoring import Scorer
from tta_plugins.protocols.time_limit import batches_missed
from tta_plugins.run import device
from tta_plugins.run.checkpoint import Checkpoint
from tta_plugins.run.inputs import Inputs
from tta_plugins.utils import console


class PassCounter:
    """Counts the images that go through the members and through any copies of them, and those with a gradient."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.images = torch.zeros(2, dtype=torch.long, device=members[0].mean.device)  # there, a graph counts too

        def count(member: object, inputs: object, logits: Tensor) -> None:  # a function, so that a copy shares it
            self.images[: 1 + logits.requires_grad] += len(logits)

        for member in members:
            member.register_forward_hook(count)


class OnlineLoop:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.cfg = inputs, inputs.cfg
        cfg = self.cfg
        together = max(cfg.TEST.BATCH_SIZE, cfg.TEST.WINDOW_LENGTH)
        self.evaluation_batch = cfg.OFFLINE.EVAL_BATCH_SIZE if cfg.SETTING == "offline" else together
        self.takes_whole_images = inputs.config.method.takes_whole_images(inputs.config.method_arguments())
        if self.takes_whole_images:
            inputs.let_members_frame()
        copies = PerMember([Source(copy_of(member)) for member in inputs.members])
        self.unadapted = Schedule(copies, mixed_precision=cfg.MIXED_PRECISION and cfg.SETTING != "offline")
        device.seed_all(cfg.RNG_SEED)
        self.counter = PassCounter(inputs.members)  # before a method makes its copies
        given = {"source": self._source_batches(together), "num_classes": inputs.classes}
        self.schedule = build_schedule(inputs.config, inputs.members, given)
        self.bar: tqdm | None = None

    def _batches(self, samples: Samples, size: int) -> Batches:
        return self.inputs.whole_images(samples) if self.takes_whole_images else self.inputs.batches(samples, size)

    def _source_batches(self, size: int) -> Iterable[Any]:
        if not self.inputs.source:
            return ()
        batches = self.inputs.batches(self.inputs.source, size)
        return LabelledBatches(batches) if self.inputs.config.method.needs_source_labels else batches

    @property
    def combine(self) -> str:
        return self.cfg.MODEL.COMBINE

    @property
    def member_names(self) -> list[str]:
        return [member.name for member in self.inputs.members]

    def describe_members(self) -> list[str]:
        counts = [(member.name, *count_adapting(member)) for member in self.inputs.members]
        lines = [f"{name}: {adapting} of {layers} norm layers adapt." for name, adapting, layers in counts]
        if (rate := self.cfg.OPTIM.VIT_LR) and (named := [m.name for m in self.inputs.members if is_transformer(m)]):
            lines.append(f"Transformers learn at OPTIM.VIT_LR {rate:g}, not at OPTIM.LR: {', '.join(named)}.")
        derived = [getattr(inner, "worked_out", "") for inner in self.schedule.method.members]
        return lines + [f"{name}: {text}" for name, text in zip(self.member_names, derived, strict=False) if text]

    def show_progress(self, total: int, done: int) -> tqdm:
        self.bar = console.progress(total, initial=done, unit="image", smoothing=0)
        return self.bar

    def new_monitor(self, samples: Samples, source_every: int = SOURCE_EVERY) -> Monitor:
        return Monitor(len(samples), self.schedule.method, source_every)

    def _watch(self, monitor: Monitor | None, images: Tensor, logits: Tensor) -> None:
        if monitor:
            monitor.add(images, logits)
            monitor.compare_with(self.unadapted.predict, least=max(self.evaluation_batch, 2))

    def add_health(self, domains: list[dict[str, Any]], monitor: Monitor, samples: Samples) -> None:
        """`domains` are the stage's entries in the record."""
        monitor.compare_with(self.unadapted.predict)
        for number, domain in enumerate(domains):
            domain["health"] = monitor.signs(samples.domains == number)
            for kind, message in monitor.troubles(samples.domains == number).items():
                if kind == "collapsed" or domain["error"] is None:  # labels tell the rest better
                    warnings.warn(f"{domain_title(domain['name'], domain['severity'])}: {message}", stacklevel=1)

    def counts(self) -> Counter[str]:
        """Since the process began."""
        counts = self.schedule.method.counts.copy()
        if steps := [part.steps_taken for part in self.schedule.modules() if isinstance(part, Optimizer)]:
            counts["steps"] = max(steps)
        return counts

    def activity_since(self, before: Counter[str], images: int) -> dict[str, float]:
        """As a domain's entry in the record has it."""
        found: dict[str, float] = {name: count - before[name] for name, count in self.counts().items()}
        if "answered" in found:
            found["answered_by_adapted"] = 100 * found.pop("answered") / (images * self.cfg.OPTIM.STEPS)
        return found

    def _cost(self, images: Tensor, seconds: float, passes: int) -> float:
        """Of a step, in plain passes of the unadapted members."""
        if self.cfg.TEST.STREAM_COST == "passes":
            return passes / (len(images) * len(self.inputs.members))
        start = time.perf_counter()
        self.unadapted.predict(images)
        return seconds / (time.perf_counter() - start)

    def _answer(self, images: Tensor, checkpoint: Checkpoint) -> Tensor:
        self.counter.images.zero_()
        start = time.perf_counter()
        # Both check their logits, so the device has finished when they return.
        logits = self.schedule.plain_pass(images) if checkpoint.busy_for else self.schedule(images)
        seconds, (forwarded, backpropagated) = time.perf_counter() - start, self.counter.images.tolist()
        checkpoint.seconds += seconds
        checkpoint.forwarded += forwarded
        checkpoint.backpropagated += backpropagated
        checkpoint.streamed += len(images)
        if checkpoint.busy_for:
            checkpoint.busy_for -= 1
        elif speed := self.cfg.TEST.STREAM_SPEED:
            checkpoint.busy_for = batches_missed(self._cost(images, seconds, forwarded + backpropagated), speed)
        return logits

    def adapt(self, samples: Samples, checkpoint: Checkpoint, title: str, monitor: Monitor | None = None) -> Columns:
        """The one online loop. The method gets the images; the labels go to the scorer."""
        scorer, skipped = Scorer(samples.labels, self.combine), []
        for images in self._batches(samples, self.cfg.TEST.BATCH_SIZE):
            skipped += [checkpoint.busy_for > 0] * len(images)
            logits = self._answer(images, checkpoint)
            scorer.add(logits)
            self._watch(monitor, images, logits)
            if self.bar is not None:
                self.bar.set_description_str(f"{title} {scorer.running_error()}", refresh=False)
                self.bar.update(len(images))
        checkpoint.peak_memory_mb = max(checkpoint.peak_memory_mb, device.peak_memory_mb(self.inputs.device))
        return scorer.columns() | ({"skipped": np.array(skipped)} if self.cfg.TEST.STREAM_SPEED else {})

    def evaluate(self, samples: Samples, source: bool = False, monitor: Monitor | None = None) -> Scorer:
        """Score without learning: the members as they are now, or as they were at the start."""
        scorer = Scorer(samples.labels, self.combine)
        for images in self._batches(samples, self.evaluation_batch):
            logits = (self.unadapted if source else self.schedule).predict(images)
            scorer.add(logits)
            self._watch(monitor, images, logits)
        return scorer
