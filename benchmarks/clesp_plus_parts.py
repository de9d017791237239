"""CLESP+ without the two parts that have no key, for clesp_plus_ablation.yaml."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from tta_plugins.methods import CLESPPlus
from tta_plugins.methods.stream_tests import SOURCE


class WithoutCentring(CLESPPlus):
    def _centring(self) -> list[float]:
        return [0.0] * len(self.members)


class WithStoredStatistics(CLESPPlus):
    def __init__(self, members: Iterable[nn.Module], **options: Any) -> None:
        super().__init__(members, **options)
        blending = self.statistics.blending
        self.statistics.blending = lambda candidate, early_only: blending(SOURCE, early_only)
