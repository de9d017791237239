"""Watching a stream's predictions for the label-free signs, in a run and in the library alike."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tta_plugins.methods.parts import voting
from tta_plugins.protocols import signs

Unadapted = Callable[[Tensor], Tensor]  # images -> logits, (members, batch, classes)
SOURCE_EVERY = 12  # the unadapted members see one image in this many, which keeps their cost under a tenth
_CHANGED, _CONFIDENCE, _PREDICTED, _MEMBERS = range(4)  # the columns of a row; each member has one


class Monitor(nn.Module):
    """Keeps a row for each of the last `span` predictions: that of image n is row n % span."""

    def __init__(self, span: int, members: int, combine: str, source_every: int = SOURCE_EVERY) -> None:
        super().__init__()
        self.span, self.members, self.combine, self.source_every = span, members, combine, source_every
        self.clear()

    def clear(self) -> None:
        self.seen, self.classes = 0, 0
        self.rows = torch.full((self.span, _MEMBERS + self.members), torch.nan)
        self.waiting: list[tuple[int, Tensor]] = []  # images for the unadapted members, after their numbers

    def add(self, images: Tensor, logits: Tensor) -> None:
        predicted = voting.combine(logits, self.combine).argmax(1, keepdim=True)
        confidence = voting.ensemble_logits(logits, self.combine).softmax(1).gather(1, predicted)
        rows = torch.cat([confidence * torch.nan, confidence, predicted, logits.argmax(2).T], dim=1).to(self.rows)
        numbers = torch.arange(self.seen, self.seen + len(images))[-self.span :]
        self.rows[numbers % self.span] = rows[-self.span :]
        sampled = [number for number in numbers.tolist() if (number + 1) % self.source_every == 0]
        self.waiting += [(number, images[number - self.seen].detach().clone()) for number in sampled]
        self.seen, self.classes = self.seen + len(images), logits.shape[2]

    def compare_with(self, unadapted: Unadapted, least: int = 2) -> None:
        """Once `least` images wait. Some models fail on a lone one."""
        if len(self.waiting) >= least:
            recent = [(number, image) for number, image in self.waiting if number >= self.seen - self.span]
            for shape in dict.fromkeys(image.shape for _, image in recent):
                numbers, images = zip(*(pair for pair in recent if pair[1].shape == shape), strict=True)
                places = torch.tensor(numbers) % self.span
                theirs = voting.combine(unadapted(torch.stack(images)), self.combine).argmax(1).cpu()
                self.rows[places, _CHANGED] = (theirs != self.rows[places, _PREDICTED]).to(self.rows)
            self.waiting = []

    def signs(self, chosen: np.ndarray | slice = slice(None)) -> dict[str, Any]:
        """Of the `chosen` rows."""
        rows = self.rows[: self.seen].numpy()[chosen]
        predicted, members = rows[:, _PREDICTED].astype(int), rows[:, _MEMBERS:].astype(int)
        changed = rows[~np.isnan(rows[:, _CHANGED]), _CHANGED].astype(bool)
        return signs.signs(predicted, members, rows[:, _CONFIDENCE], changed, self.classes)

    def warn_of_collapse(self, where: str, chosen: np.ndarray | slice = slice(None)) -> None:
        commonest = np.bincount(self.rows[: self.seen, _PREDICTED].long().numpy()[chosen]).argmax()
        warnings.warn(
            f"{where}: The predictions have collapsed, mostly onto class {commonest}. Unless the images really are of "
            "so few classes, do not trust them.",
            stacklevel=1,
        )

    def get_extra_state(self) -> Any:
        return {"seen": self.seen, "classes": self.classes, "rows": self.rows.clone(), "waiting": list(self.waiting)}

    def set_extra_state(self, state: Any) -> None:
        self.seen, self.classes, self.waiting = state["seen"], state["classes"], list(state["waiting"])
        self.rows[:] = state["rows"] if self.seen else torch.nan
