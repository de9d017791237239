"""What a method keeps of single images: their pixels, or their data in another form.

No pickle holds it, and a state dict only with `images=True`.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from tta_plugins.core.augment import in_one_size
from tta_plugins.utils.files import tensors_hash

Row = TypeVar("Row", bound=tuple)


def image_keys(images: Iterable[Tensor]) -> list[str]:
    """By which an image is known again, wherever it comes."""
    return [tensors_hash([image]) for image in images]


class Kept(nn.Module):
    """A module with such data. Its own `state_dict` and `__getstate__` leave that out."""

    def private_state(self) -> dict[str, Any]:
        """The entries that `state_dict(images=True)` adds or replaces."""
        raise NotImplementedError

    def __deepcopy__(self, memo: dict) -> Self:
        """A copy in memory is whole."""
        memo[id(self)] = other = object.__new__(type(self))
        vars(other).update(deepcopy(vars(self), memo))
        return other


class KeptImages(Kept):
    """Each item is an image and a note."""

    def __init__(self) -> None:
        super().__init__()
        self.items: list[tuple[Tensor, Any]] = []

    def batch(self, like: Tensor, size: tuple[int, ...] | None = None) -> Tensor:
        """All of them, in the type and on the device of `like`: a loaded state may have come from another."""
        return in_one_size([image[None].to(like) for image, _ in self.items], size)

    def private_state(self) -> dict[str, Any]:
        return {"kept_images": list(self.items)}

    def _apply(self, move: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.items = tree_map_only(Tensor, move, self.items)
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        self.items = list(state_dict.pop(f"{prefix}kept_images", []))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"items": []}


class KeptBuffers(Kept):
    """Buffers with a place for each of some images. What is saved in their place is as the constructor made them."""

    def __init__(self, **empty: Tensor) -> None:
        super().__init__()
        self.empty = empty
        for name, value in empty.items():
            self.register_buffer(name, value.clone())

    def private_state(self) -> dict[str, Any]:
        return dict(self._buffers)

    def _emptied(self) -> dict[str, Tensor]:
        return {name: value.to(self.get_buffer(name), copy=True) for name, value in self.empty.items()}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: value for name, value in self._emptied().items()})

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_buffers": self._emptied()}


class Table(Kept, Generic[Row]):
    """Named tuples of one type, by key. A row is replaced, and never changed in place.

    Its tensors stay where they were made, so their reader moves them.

    Args:
        row: The type. Its first field is the number of images that the row is of.
        least_saved: A row of at least so many images is no image's own, and is saved. By default none is.
    """

    def __init__(self, row: type[Row], least_saved: float = torch.inf) -> None:
        super().__init__()
        self.row, self.least_saved = row, least_saved
        self.rows: dict[Any, Row] = {}

    def _public_rows(self) -> dict[Any, Row]:
        return {key: row for key, row in self.rows.items() if row[0] >= self.least_saved}

    def get_extra_state(self) -> Any:
        return {key: tuple(row) for key, row in self._public_rows().items()}

    def set_extra_state(self, state: Any) -> None:
        self.rows = {key: self.row(*row) for key, row in state.items()}

    def private_state(self) -> dict[str, Any]:
        return {"_extra_state": {key: tuple(row) for key, row in self.rows.items()}}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"rows": self._public_rows()}


@contextmanager
def tables_left_as_they_are(tables: Iterable[nn.Module]) -> Iterator[None]:
    """Other modules among them are passed over."""
    before = {table: copy(table.rows) for table in tables if isinstance(table, Table)}
    try:
        yield
    finally:
        for table, rows in before.items():
            table.rows = rows
