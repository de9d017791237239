"""The online loop, and scoring without learning. The offline protocol is made of the same two."""

import math
import time
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from tta_plugins.config.building import build
from tta_plugins.core.adapter import Adapter
from tta_plugins.core.monitor import Monitor
from tta_plugins.core.norm import count_adapting
from tta_plugins.core.state import optimizers_of
from tta_plugins.data.batches import Samples
from tta_plugins.data.streams import Stage
from tta_plugins.metrics.scores import Columns
from tta_plugins.models.anatomy import is_transformer
from tta_plugins.models.member import Member
from tta_plugins.names import domain_title
from tta_plugins.run import device
from tta_plugins.run.checkpoint import Checkpoint
from tta_plugins.run.inputs import Inputs
from tta_plugins.run.values import ValueLog
from tta_plugins.tasks.task import Scorer, Scoring
from tta_plugins.utils.imports import import_extra

SECONDS_BETWEEN_SAVES = 60.0  # within a domain, or that many times as long as a slow save takes


def batches_missed(cost: float, speed: float) -> int:
    """Those that arrive during a step which costs `cost` plain passes, if `speed` of them arrive per plain pass."""
    return max(0, math.ceil(cost * speed - 1e-9) - 1)


def count_passes(members: Sequence[Member]) -> Counter[str]:
    """Counts the images that go through the members and through any copies of them, and those with a gradient."""
    passes = Counter[str]()
    for member in members:  # a copy shares a function, where it would copy an object
        member.register_forward_hook(lambda _, x, y: passes.update(forward=len(y), backward=len(y) * y.requires_grad))
    return passes


class OnlineLoop:
    values: ValueLog  # once the run has a folder

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.config = inputs, inputs.config
        config = inputs.config
        self.combine = config["MODEL.COMBINE"]
        self.member_names = [member.name for member in inputs.members]
        if config["LOGGER"] == "tensorboard":
            import_extra("tensorboard", "tensorboard", "LOGGER tensorboard")
        together = max(config["TEST.BATCH_SIZE"], config["TEST.WINDOW_LENGTH"])
        self.evaluation_batch = config["OFFLINE.EVAL_BATCH_SIZE"] if config["SETTING"] == "offline" else together
        device.seed_all(config["RNG_SEED"])
        self.passes = count_passes(inputs.members)  # before a method makes its copies
        given = {"source": inputs.source_batches(together), "num_classes": inputs.classes}
        method, unadapted = build(config, inputs.members, given)
        self.adapter = Adapter(method, unadapted, config.schedule)
        self.adapter.require_time_to_learn(config["TEST.BATCH_SIZE"])
        self.steps: Counter[int] = Counter()  # by optimizer, since the stage began
        for number, optimizer in enumerate(self._optimizers()):
            optimizer.register_step_post_hook(lambda *_, number=number: self.steps.update([number]))
        self.bar = tqdm(disable=True)  # until a run shows its own

    def _optimizers(self) -> list[torch.optim.Optimizer]:
        held = [each for module in self.adapter.modules() for each in optimizers_of(module).values()]
        return [each for each in held if isinstance(each, torch.optim.Optimizer)]

    def unadapted(self, images: Tensor) -> Tensor:
        with self.adapter.precision(images) if self.config["SETTING"] != "offline" else nullcontext():
            return self.adapter.unadapted(images)

    def describe_members(self) -> list[str]:
        counts = [(member.name, *count_adapting(member)) for member in self.inputs.members]
        lines = [f"{name}: {adapting} of {layers} norm layers adapt." for name, adapting, layers in counts]
        rate, named = (
            self.config["OPTIM.VIT_LR"],
            [member.name for member in self.inputs.members if is_transformer(member)],
        )
        if rate and named:
            lines.append(f"Transformers learn at OPTIM.VIT_LR {rate:g}, not at OPTIM.LR: {', '.join(named)}.")
        return lines

    def _watch(self, monitor: Monitor | None, images: Tensor, logits: Tensor) -> None:
        if monitor:
            monitor.add(images, logits, self.unadapted, least=max(self.evaluation_batch, 2))

    def add_health(self, domains: list[dict[str, Any]], monitor: Monitor, samples: Samples) -> None:
        """`domains` are the stage's entries in the record."""
        monitor.compare_with(self.unadapted)
        for number, domain in enumerate(domains):
            domain["health"] = monitor.metrics(samples.domains == number)
            for kind, message in monitor.troubles(samples.domains == number).items():
                if kind == "collapsed" or domain["error"] is None:  # labels tell the rest better
                    warnings.warn(f"{domain_title(domain['name'], domain['severity'])}: {message}", stacklevel=1)

    def take_activity(self, images: int) -> dict[str, float]:
        """What the method has done since this was last asked, as a domain's entry in the record has it."""
        found: dict[str, float] = {"steps": max(self.steps.values(), default=0)} if self._optimizers() else {}
        self.values.flush()
        totals = self.values.totals
        if "rollback by step" in totals:
            answered = 100 * totals["answered_by_adapted by image"] / images
            found |= {"rollbacks": round(totals["rollback by step"]), "answered_by_adapted": answered}
        self.steps.clear()
        totals.clear()
        return found

    def _cost(self, images: Tensor, seconds: float, passes: int) -> float:
        """Of a step, in plain passes."""
        if self.config["TEST.STREAM_COST"] == "passes":
            return passes / (len(images) * len(self.inputs.members))
        start = time.perf_counter()
        self.adapter.plain_logits(images)
        return seconds / (time.perf_counter() - start)

    def _answer(self, images: Tensor, checkpoint: Checkpoint) -> Tensor:
        """Counts the time and the passes, which leave out the check of the batch."""
        self.passes.clear()
        start = time.perf_counter()
        # Both check their logits, so the device has finished when they return.
        logits = self.adapter.plain_logits(images) if checkpoint.busy_for else self.adapter.step(images)
        seconds, passes = time.perf_counter() - start, self.passes.copy()
        checkpoint.seconds += seconds
        checkpoint.forwarded += passes["forward"]
        checkpoint.backpropagated += passes["backward"]
        checkpoint.streamed += len(images)
        if checkpoint.busy_for:
            checkpoint.busy_for -= 1
        elif speed := self.config["TEST.STREAM_SPEED"]:
            checkpoint.busy_for = batches_missed(self._cost(images, seconds, passes.total()), speed)
        return logits

    def _scorer(self, samples: Samples) -> Scorer:
        outputs = [member.outputs for member in self.inputs.members]
        has_raw_logits = not any(each.are_probabilities or each.are_log_probabilities for each in outputs)
        examples_of = self.inputs.class_names if self.config["TEST.KEEP_EXAMPLES"] else ()
        scoring = Scoring(self.combine, len(outputs), self.inputs.classes, has_raw_logits, examples_of)
        return self.inputs.task.scorer(samples, scoring)

    def _save_within_stage(self, checkpoint: Checkpoint, scorer: Scorer, skipped: list[bool], monitor: Monitor) -> None:
        columns = {name: torch.tensor(values) for name, values in scorer.columns().items()}
        waiting = monitor.waiting.items
        so_far = {"columns": columns, "skipped": skipped, "steps": dict(self.steps), "monitor": monitor.state_dict()}
        checkpoint.within_stage = so_far | {"random": device.random_state(), "waiting.kept_images": waiting}
        checkpoint.save(self.adapter, self.values)

    def _resume_within_stage(self, saved: dict[str, Any], scorer: Scorer, monitor: Monitor) -> list[bool]:
        scorer.extend({name: values.numpy() for name, values in saved["columns"].items()})
        monitor.load_state_dict(saved["monitor"])
        monitor.waiting.items, self.steps = saved["waiting.kept_images"], Counter(saved["steps"])
        device.set_random_state(saved["random"])
        self.bar.update(scorer.done)
        return saved["skipped"]

    def adapt(self, stage: Stage, samples: Samples, checkpoint: Checkpoint, monitor: Monitor | None = None) -> Columns:
        """The one online loop. The method gets the images; the labels go to the scorer. An epoch has no monitor."""
        scorer, saved = self._scorer(samples), checkpoint.within_stage
        skipped = self._resume_within_stage(saved, scorer, monitor) if monitor and saved else []
        rest, save_at = samples.take(slice(scorer.done, None)), time.monotonic() + SECONDS_BETWEEN_SAVES
        titles = [domain_title(*domain) for domain in stage.domains]
        for batch in self.inputs.stream_batches(rest, self.config["TEST.BATCH_SIZE"]):
            images = self.adapter.admit(batch)
            skipped += [checkpoint.busy_for > 0] * len(images)
            logits = self._answer(images, checkpoint)
            scorer.write_pictures(self.values.path.parent, titles, logits, images, self.unadapted)
            scorer.add(logits, images)
            self._watch(monitor, images, logits)
            running = scorer.running()
            self.values.add(self.adapter.method, checkpoint.streamed, len(images), running)
            figures = "".join(f" {name} {value:.1f}%" for name, value in running.items())
            self.bar.set_description_str(stage.title + figures, refresh=False)
            self.bar.update(len(images))
            if monitor and (now := time.monotonic()) > save_at and len(skipped) < len(samples):
                self._save_within_stage(checkpoint, scorer, skipped, monitor)
                save_at = now + SECONDS_BETWEEN_SAVES * max(1, time.monotonic() - now)
        checkpoint.peak_memory_mb = max(checkpoint.peak_memory_mb, device.peak_memory_mb(self.inputs.device))
        return scorer.columns() | ({"skipped": np.array(skipped)} if self.config["TEST.STREAM_SPEED"] else {})

    def evaluate(self, samples: Samples, source: bool = False, monitor: Monitor | None = None) -> Columns:
        """Score without learning: the members as they are now, or as they were at the start."""
        scorer = self._scorer(samples)
        for batch in self.inputs.stream_batches(samples, self.evaluation_batch):
            images = self.adapter.admit(batch)
            logits = self.unadapted(images) if source else self.adapter.logits(images)
            scorer.add(logits, images)
            self._watch(monitor, images, logits)
        return scorer.columns()
