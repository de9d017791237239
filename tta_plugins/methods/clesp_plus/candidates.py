"""The candidates: each is a view of the batch, and a rule for BatchNorm's statistics."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from tta_plugins.methods.clesp_plus.memory import Memory
from tta_plugins.methods.clesp_plus.mirroring import mirror_misleads
from tta_plugins.methods.clesp_plus.spectrum import with_natural_spectrum
from tta_plugins.methods.parts import views

SHARE = 0.35  # of the stream's statistics, on the two filtered views
LAYERS_TO_CORRECT = 4  # each layer mends only its share of a shift, so a shallow member needs a larger one
EARLY = 1 / 3  # of a member's depth: a corruption shows there, and the mix of classes hardly does


def filtered_share(layers: int) -> float:
    return min(1.0, max(SHARE, LAYERS_TO_CORRECT / layers)) if layers else SHARE


class Candidate(NamedTuple):
    name: str
    share_at: Callable[[float, int], float]  # by a layer's depth, from 0 to 1, and the number of layers

    def shares(self, layers: int, early_only: bool) -> list[float]:
        depths = [number / layers for number in range(layers)]
        return [self.share_at(depth, layers) if depth < EARLY or not early_only else 0.0 for depth in depths]


SOURCE = Candidate("source", lambda depth, layers: 0.0)
TAPERED = Candidate("tapered", lambda depth, layers: max(0.0, 1 - depth / (2 * EARLY)))
DESPECKLED = Candidate("despeckled", lambda depth, layers: filtered_share(layers))
RESTORED = Candidate("restored", lambda depth, layers: filtered_share(layers))
CANDIDATES = (SOURCE, TAPERED, DESPECKLED, RESTORED)


class Views(NamedTuple):
    filtered: bool = True
    despeckle: bool = True
    flip: bool = True

    def mirrors(self, memory: Memory) -> bool:
        return self.flip and not mirror_misleads(memory)

    def of(self, candidate: Candidate, images: Tensor, memory: Memory) -> Tensor:
        if candidate is RESTORED and self.filtered:
            return views.smoothed(with_natural_spectrum(images, memory))
        if candidate is DESPECKLED and self.filtered:
            mirrored = images.flip(3) if self.mirrors(memory) else images
            return views.despeckled(mirrored) if self.despeckle else mirrored
        return images
