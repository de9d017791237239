"""Watching a stream's predictions for the label-free metrics, in a run and in the library alike."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tta_plugins.core import losses
from tta_plugins.core.ensemble import EnsembleMethod
from tta_plugins.core.export import in_chunks
from tta_plugins.core.fetching import on_cpu
from tta_plugins.core.kept import KeptImages
from tta_plugins.core.norm import batch_statistics, statistics_in_use
from tta_plugins.metrics import health
from tta_plugins.tasks.registry import task_named
from tta_plugins.tasks.task import Task

Chosen = np.ndarray | slice  # some of the images, in the order of the stream
SOURCE_EVERY = 12  # the unadapted members see one image in this many, which keeps their cost under a tenth
WANTED_SAMPLES = 128
_MOST_SAMPLES_OF_AN_IMAGE = 8  # its rows are alike, so further ones tell little
_CHANGED, _CONFIDENCE, _PREDICTED, _MEMBERS = range(4)  # the columns of a row; each member has one
_ADAPTED, _SOURCE = range(2)


def sampled(first: int, end: int, every: int = SOURCE_EVERY) -> list[int]:
    """One number at random from each stretch of `every`. A fixed place would miss cameras that take turns."""
    drawn = (start + random.Random(start).randrange(every) for start in range(first - first % every, end, every))
    return [number for number in drawn if first <= number < end]


class Monitor(nn.Module):
    """Keeps a few numbers for the task's watched rows of each of the last `span` images, on the CPU."""

    def __init__(self, span: int, method: EnsembleMethod, source_every: int = SOURCE_EVERY) -> None:
        super().__init__()
        self.span, self.source_every = span, source_every
        self.members, self.combine = len(method.networks()), method.combine
        self.uses_batch_statistics = batch_statistics in statistics_in_use(method)
        self.own_verdict = method.verdict
        self.waiting = KeptImages()  # for the unadapted members, each with its number
        self.clear(method.task)

    @torch.inference_mode(False)
    def clear(self, task: Task) -> None:
        self.task, self.seen, self.classes = task, 0, 0
        self.rows = torch.full((self.span, task.watched_rows, _MEMBERS + self.members), torch.nan)
        self.answers = torch.full((self.span, task.watched_rows, 2, len(health.Answers._fields)), torch.nan)
        self.waiting.items = []

    @property
    def _minds_order(self) -> bool:
        return self.uses_batch_statistics and self.task.has_setting("correlated")

    def _watched(self, logits: Tensor, images: int) -> Tensor:
        """(members, images x watched rows, classes)"""
        by_image = logits.unflatten(1, (images, -1))
        # The golden ratio spreads them over a frame's height and width alike.
        places = (torch.arange(self.task.watched_rows) * 0.618034 % 1 * by_image.shape[2]).long()
        return by_image[:, :, places].flatten(1, 2)

    def _answers(self, logits: Tensor) -> Tensor:
        """(images, watched rows, the fields of `health.Answers` and then each member's class)"""
        predicted = losses.combine(logits, self.combine).argmax(1, keepdim=True)
        output = losses.ensemble_logits(logits, self.combine)
        confidence = output.softmax(1).gather(1, predicted)
        margin = -output.topk(2).values.diff()
        answers = torch.cat([predicted, confidence, margin, logits.argmax(2).T], dim=1)
        return answers.unflatten(0, (-1, self.task.watched_rows))

    def add(self, images: Tensor, logits: Tensor, unadapted: Callable[[Tensor], Tensor], least: int = 2) -> None:
        """Note a batch's answers, and compare as `compare_with` does. Both take one wait for the device."""
        first, self.seen, self.classes = self.seen, self.seen + len(images), logits.shape[2]
        drawn = sampled(first, self.seen, self.source_every)
        self.waiting.items += [(images[number - first].detach().clone(), number) for number in drawn]
        ours = self._answers(self._watched(logits, len(images)))[-self.span :]
        theirs: list[Tensor] = []
        try:
            numbers, theirs = self._answer_waiting(unadapted, least)
        finally:  # the batch is counted already, so it needs its answers even if that pass is interrupted
            ours, *theirs = on_cpu([ours, *theirs])
            self._note_adapted(range(first, self.seen)[-self.span :], ours)
        self._note_source(numbers, theirs)

    def compare_with(self, unadapted: Callable[[Tensor], Tensor], least: int = 2) -> None:
        """Have the unadapted members answer the waiting images, once those have `least` watched rows."""
        self._note_source(*self._answer_waiting(unadapted, least))

    def _answer_waiting(self, unadapted: Callable[[Tensor], Tensor], least: int) -> tuple[list[int], list[Tensor]]:
        """The images' numbers, and their answers in parts."""
        if len(self.waiting.items) * self.task.watched_rows < least:
            return [], []
        recent = [(number, image) for image, number in self.waiting.items if number >= self.seen - self.span]
        numbers, answers = [], []
        for shape in dict.fromkeys(image.shape for _, image in recent):
            own, images = zip(*(pair for pair in recent if pair[1].shape == shape), strict=True)
            batch = torch.stack([image.to(images[-1].device) for image in images])
            numbers += own
            answers += [self._answers(self._watched(unadapted(part), len(part))) for part in in_chunks(batch)]
        self.waiting.items = []
        return numbers, answers

    def _note_adapted(self, numbers: range, answers: Tensor) -> None:
        places, answers = torch.tensor(numbers) % self.span, answers.to(self.answers)
        self.answers[places, :, _ADAPTED] = answers[..., :3]
        self.answers[places, :, _SOURCE] = torch.nan
        self.rows[places, :, _CHANGED] = torch.nan
        self.rows[places, :, _PREDICTED] = answers[..., 0]
        self.rows[places, :, _CONFIDENCE] = answers[..., 1]
        self.rows[places, :, _MEMBERS:] = answers[..., 3:]

    def _note_source(self, numbers: list[int], parts: list[Tensor]) -> None:
        if not numbers:
            return
        places, answers = torch.tensor(numbers) % self.span, torch.cat(parts).to(self.answers)
        self.answers[places, :, _SOURCE] = answers[..., :3]
        self.rows[places, :, _CHANGED] = (answers[..., 0] != self.rows[places, :, _PREDICTED]).to(self.rows)

    def top_up(self, kept: list[tuple[Tensor, int]]) -> None:
        """Add to the sample from images that were kept, since a short stream gives too few for a verdict."""
        drawn = {number for _, number in self.waiting.items}
        is_answered = ~self.answers[:, 0, :, 0].isnan()  # by image and side
        wanted = WANTED_SAMPLES // min(self.task.watched_rows, _MOST_SAMPLES_OF_AN_IMAGE)
        lacking = wanted - int(is_answered[:, _SOURCE].sum()) - len(drawn)
        recent = [(image, n) for image, n in kept if n >= self.seen - self.span and n not in drawn]
        unseen = [(image, n) for image, n in recent if is_answered[n % self.span].tolist() == [True, False]]
        self.waiting.items += random.Random(self.seen).sample(unseen, max(0, min(lacking, len(unseen))))

    def _in_order(self, kept: Tensor, chosen: Chosen) -> np.ndarray:
        places = torch.arange(max(0, self.seen - self.span), self.seen) % self.span
        return kept[places].numpy()[chosen].reshape(-1, *kept.shape[2:])

    def _sample(self, chosen: Chosen) -> list[health.Answers]:
        """The adapted and the unadapted members' answers, for the images that both have seen."""
        answers = self._in_order(self.answers, chosen)
        both = answers[~np.isnan(answers).any((1, 2))].transpose(1, 2, 0)
        return [health.Answers(predicted.astype(int), *others) for predicted, *others in both]

    def _verdict(self, chosen: Chosen) -> str:
        adapted, source = self._sample(chosen)
        has_changed = len(source.predicted) and np.mean(adapted.predicted != source.predicted) > health.LEAST_CHANGED
        if own := self.own_verdict():
            return own if has_changed or not len(source.predicted) else "unsure"
        return health.verdict(adapted, source, self.classes, self._minds_order, self.task.has_even_classes)

    def _has_collapsed(self, predicted: np.ndarray) -> bool:
        threshold = self.task.collapse_threshold(max(self.classes, 1))
        return health.has_collapsed(predicted, self.classes, threshold)

    def metrics(self, chosen: Chosen = slice(None)) -> dict[str, Any]:
        rows, (_, source) = self._in_order(self.rows, chosen), self._sample(chosen)
        predicted, members = rows[:, _PREDICTED].astype(int), rows[:, _MEMBERS:].astype(int)
        changed = rows[~np.isnan(rows[:, _CHANGED]), _CHANGED].astype(bool)
        return {
            "samples": len(rows),
            "changed": 100 * float(changed.mean()) if len(changed) else None,
            "source_samples": len(changed),
            "confidence": 100 * float(rows[:, _CONFIDENCE].mean()) if len(rows) else None,
            "spread": health.spread(predicted, self.classes) if len(rows) else None,
            "kappa": health.kappa(members) if len(rows) else None,
            "source_confidence": 100 * float(source.confidence.mean()) if len(source.confidence) else None,
            "collapsed": self._has_collapsed(predicted),
            "verdict": self._verdict(chosen),
        }

    def troubles(self, chosen: Chosen = slice(None)) -> dict[str, str]:
        """What a user should be warned of, by kind."""
        found, (_, source) = {}, self._sample(chosen)
        predicted = self._in_order(self.rows, chosen)[:, _PREDICTED].astype(int)
        if self._has_collapsed(predicted):
            found["collapsed"] = (
                f"The predictions have collapsed, mostly onto class {np.bincount(predicted).argmax()}. Unless the "
                "images really are of so few classes, do not trust them."
            )
        if self.own_verdict():  # such a method protects itself from the other two
            return found
        if self._minds_order and health.is_label_correlated(source):
            found["ordered"] = "The stream seems sorted by label, which ruins batch statistics. Shuffle it."
        if self._verdict(chosen) == "hurts":
            found["hurts"] = "Adapting probably hurts: the unadapted models seem to do better. Label some images."
        return found

    def get_extra_state(self) -> Any:
        counts = {"task": self.task.name, "seen": self.seen, "classes": self.classes}
        return counts | {"rows": self.rows.clone(), "answers": self.answers.clone()}

    def set_extra_state(self, state: Any) -> None:
        self.clear(task_named(state["task"]))
        self.seen, self.classes = state["seen"], state["classes"]
        if self.seen:
            self.rows.copy_(state["rows"])
            self.answers.copy_(state["answers"])
