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
from tta_plugins.core.norm import batch_statistics, statistics_in_use
from tta_plugins.core.state import KeptImages
from tta_plugins.records import health

Rows = np.ndarray | slice
SOURCE_EVERY = 12  # the unadapted members see one image in this many, which keeps their cost under a tenth
WANTED_SAMPLES = 128
PIXELS = 32  # of each frame, evenly spaced, which stand for a segmenter's answer
_CHANGED, _CONFIDENCE, _PREDICTED, _MEMBERS = range(4)  # the columns of a row; each member has one
_ADAPTED, _SOURCE = range(2)


def sampled(first: int, end: int, every: int = SOURCE_EVERY) -> list[int]:
    """One number at random from each stretch of `every`. A fixed place would miss cameras that take turns."""
    drawn = (start + random.Random(start).randrange(every) for start in range(first - first % every, end, every))
    return [number for number in drawn if first <= number < end]


class Monitor(nn.Module):
    """Keeps `each` rows for each of the last `span` images: one, or one for each of a few pixels."""

    def __init__(self, span: int, method: EnsembleMethod, source_every: int = SOURCE_EVERY) -> None:
        super().__init__()
        self.span, self.source_every = span, source_every
        self.members, self.combine = len(method.networks()), method.combine
        self.minds_order = batch_statistics in statistics_in_use(method)
        self.own_verdict = getattr(method, "verdict", None)  # of a method that chooses its answers by one
        self.waiting = KeptImages()  # for the unadapted members, each with its number
        self.clear()

    @torch.inference_mode(False)
    def clear(self, each: int = 1) -> None:
        self.seen, self.classes, self.each = 0, 0, each
        self.rows = torch.full((self.span, each, _MEMBERS + self.members), torch.nan)
        self.answers = torch.full((self.span, each, 2, len(health.Answers._fields)), torch.nan)  # adapted, and source
        self.waiting.items = []

    def _watched(self, logits: Tensor, images: int) -> Tensor:
        by_image = logits.unflatten(1, (images, -1))
        # The golden ratio spreads them over rows and columns alike.
        return by_image[:, :, (torch.arange(self.each) * 0.618034 % 1 * by_image.shape[2]).long()].flatten(1, 2)

    def _answers(self, logits: Tensor) -> Tensor:
        predicted = losses.combine(logits, self.combine).argmax(1, keepdim=True)
        output = losses.ensemble_logits(logits, self.combine)
        margin = -output.topk(2).values.diff()
        answers = torch.cat([predicted, output.softmax(1).gather(1, predicted), margin], dim=1)
        return answers.to(self.answers).unflatten(0, (-1, self.each))

    def add(self, images: Tensor, logits: Tensor) -> None:
        if logits.shape[1] > len(images) and self.each == 1:
            self.clear(PIXELS)
        first, self.seen, self.classes = self.seen, self.seen + len(images), logits.shape[2]
        places = torch.arange(first, self.seen)[-self.span :] % self.span
        logits = self._watched(logits, len(images))[:, -self.span * self.each :]
        answers = self.answers[places, :, _ADAPTED] = self._answers(logits)
        self.rows[places, :, _CHANGED], self.answers[places, :, _SOURCE] = torch.nan, torch.nan
        self.rows[places, :, _PREDICTED], self.rows[places, :, _CONFIDENCE] = answers[..., 0], answers[..., 1]
        self.rows[places, :, _MEMBERS:] = logits.argmax(2).T.to(self.rows).unflatten(0, (-1, self.each))
        drawn = sampled(first, self.seen, self.source_every)
        self.waiting.items += [(images[number - first].detach().clone(), number) for number in drawn]

    def top_up(self, kept: list[tuple[Tensor, int]]) -> None:
        """Add to the sample from images that were kept, since a short stream gives too few for a verdict."""
        drawn, known = {number for _, number in self.waiting.items}, ~self.answers[:, 0, :, 0].isnan()
        lacking = WANTED_SAMPLES // min(self.each, 8) - int(known[:, _SOURCE].sum()) - len(drawn)
        recent = [(image, n) for image, n in kept if n >= self.seen - self.span and n not in drawn]
        unseen = [(image, n) for image, n in recent if known[n % self.span].tolist() == [True, False]]
        self.waiting.items += random.Random(self.seen).sample(unseen, max(0, min(lacking, len(unseen))))

    def compare_with(self, unadapted: Callable[[Tensor], Tensor], least: int = 2) -> None:
        """Once `least` images wait. Some models fail on a lone one."""
        if len(self.waiting.items) >= (least if self.each == 1 else 1):
            recent = [(number, image) for image, number in self.waiting.items if number >= self.seen - self.span]
            for shape in dict.fromkeys(image.shape for _, image in recent):
                numbers, images = zip(*(pair for pair in recent if pair[1].shape == shape), strict=True)
                places = torch.tensor(numbers) % self.span
                logits = torch.cat([self._watched(unadapted(x), len(x)) for x in in_chunks(torch.stack(images))], dim=1)
                theirs = self.answers[places, :, _SOURCE] = self._answers(logits)
                self.rows[places, :, _CHANGED] = (theirs[..., 0] != self.rows[places, :, _PREDICTED]).to(self.rows)
            self.waiting.items = []

    def _in_order(self, kept: Tensor, chosen: Rows) -> np.ndarray:
        places = torch.arange(max(0, self.seen - self.span), self.seen) % self.span
        return kept[places].numpy()[chosen].reshape(-1, *kept.shape[2:])

    def _sample(self, chosen: Rows) -> list[health.Answers]:
        """The adapted and the unadapted members' answers, for the images that both have seen."""
        answers = self._in_order(self.answers, chosen)
        both = answers[~np.isnan(answers).any((1, 2))].transpose(1, 2, 0)
        return [health.Answers(predicted.astype(int), *others) for predicted, *others in both]

    def _verdict(self, chosen: Rows) -> str:
        adapted, source = self._sample(chosen)
        return health.verdict(adapted, source, self.classes, self.minds_order and self.each == 1)

    def metrics(self, chosen: Rows = slice(None)) -> dict[str, Any]:
        """Of the `chosen` rows."""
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
            "collapsed": health.has_collapsed(predicted, self.classes, self.each > 1),
            "verdict": self.own_verdict() if self.own_verdict else self._verdict(chosen),
        }

    def troubles(self, chosen: Rows = slice(None)) -> dict[str, str]:
        """What a user should be warned of, by kind."""
        found, (_, source) = {}, self._sample(chosen)
        predicted = self._in_order(self.rows, chosen)[:, _PREDICTED].astype(int)
        if health.has_collapsed(predicted, self.classes, self.each > 1):
            found["collapsed"] = (
                f"The predictions have collapsed, mostly onto class {np.bincount(predicted).argmax()}. Unless the "
                "images really are of so few classes, do not trust them."
            )
        if self.minds_order and self.each == 1 and not self.own_verdict and health.is_label_correlated(source):
            found["ordered"] = "The stream seems sorted by label, which ruins batch statistics. Shuffle it."
        if not self.own_verdict and self._verdict(chosen) == "hurts":
            found["hurts"] = "Adapting probably hurts: the unadapted models seem to do better. Label some images."
        return found

    def get_extra_state(self) -> Any:
        return {"seen": self.seen, "classes": self.classes, "rows": self.rows.clone(), "answers": self.answers.clone()}

    def set_extra_state(self, state: Any) -> None:
        self.clear(state["rows"].shape[1] if state["rows"].dim() == 3 else 1)
        self.seen, self.classes = state["seen"], state["classes"]
        if self.seen:
            self.rows[:], self.answers[:] = state["rows"].view_as(self.rows), state["answers"].view_as(self.answers)
