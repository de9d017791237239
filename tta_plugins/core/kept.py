"""Images of the stream that a method keeps for a while, and that nothing saved holds unless it is asked to."""

from collections.abc import Callable, Iterable
from copy import copy
from typing import Any, Self

from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from tta_plugins.core.augment import in_one_size
from tta_plugins.utils.files import tensors_hash


def image_keys(images: Iterable[Tensor]) -> list[str]:
    """By which an image is known again, wherever it comes."""
    return [tensors_hash([image]) for image in images]


class KeptImages(nn.Module):
    """Each item is an image and a note. No pickle holds them, and a state dict only with `images=True`."""

    def __init__(self) -> None:
        super().__init__()
        self.items: list[tuple[Tensor, Any]] = []

    def batch(self, like: Tensor, size: tuple[int, ...] | None = None) -> Tensor:
        """All of them, in the type and on the device of `like`: a loaded state may have come from another."""
        return in_one_size([image[None].to(like) for image, _ in self.items], size)

    def _apply(self, move: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.items = tree_map_only(Tensor, move, self.items)
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        self.items = list(state_dict.pop(f"{prefix}kept_images", []))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"items": []}

    def __deepcopy__(self, memo: dict) -> "KeptImages":
        other = copy(self)
        other.items = list(self.items)
        return other
