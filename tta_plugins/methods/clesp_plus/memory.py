"""What is remembered of earlier batches, by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

LEAST_BATCH = 32  # images for statistics, or for a step


class Memory(nn.Module):
    """A value is replaced, and never changed in place. One of another shape starts anew."""

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, Any] = {}

    def mean(self, name: str, value: Tensor, images: int, span: int = LEAST_BATCH) -> Tensor:
        """`value` is a mean over this batch's `images`. If they are fewer than `span`, earlier ones top it up."""
        earlier, old = self.values.get(name, (0, value))
        total = min(earlier + images, span) if old.shape == value.shape else images
        mean = old.to(value).lerp(value, images / total) if total > images else value
        self.values[name] = total, mean
        return mean

    def last(self, name: str, rows: Tensor, span: int) -> Tensor:
        """Up to `span` earlier rows, followed by these."""
        joined = torch.cat([self.values.get(name, rows[:0]).to(rows), rows])
        self.values[name] = joined[-span:]
        return joined

    def forget(self, prefix: str) -> None:
        self.values = {name: value for name, value in self.values.items() if not name.startswith(prefix)}

    @contextmanager
    def left_as_it_is(self) -> Iterator[None]:
        before = dict(self.values)
        try:
            yield
        finally:
            self.values = before

    def get_extra_state(self) -> Any:
        return dict(self.values)

    def set_extra_state(self, state: Any) -> None:
        self.values = dict(state)
