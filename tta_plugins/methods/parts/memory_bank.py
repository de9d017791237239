"""RoTTA's memory: a class-balanced store that prefers recent and certain samples."""

import math
from collections import Counter
from typing import Any

from torch import Tensor, nn


class MemoryBank(nn.Module):
    def __init__(self, capacity: int, age_weight: float, uncertainty_weight: float) -> None:
        super().__init__()
        self.capacity, self.age_weight, self.uncertainty_weight = capacity, age_weight, uncertainty_weight
        self.items: list[dict[str, Any]] = []
        self.seen = 0

    def age(self, item: dict[str, Any]) -> float:
        return (self.seen - item["arrival"]) / self.capacity

    def _staleness(self, item: dict[str, Any]) -> float:
        return self.age_weight / (1 + math.exp(-self.age(item))) + self.uncertainty_weight * item["uncertainty"]

    def offer(self, image: Tensor, label: int, uncertainty: float, classes: int) -> None:
        """Keep the sample if there is room, or if it beats the stalest one of a class that can spare it."""
        new = {"image": image.clone(), "label": label, "uncertainty": uncertainty, "arrival": self.seen}
        counts = Counter(item["label"] for item in self.items)
        if counts[label] >= self.capacity / classes:
            crowded = {label}
        elif len(self.items) >= self.capacity:
            fullest = max(counts.values())
            crowded = {name for name, count in counts.items() if count == fullest}
        else:
            crowded = set()
        rivals = {index: self._staleness(item) for index, item in enumerate(self.items) if item["label"] in crowded}
        if not rivals:
            self.items.append(new)
        elif max(rivals.values()) > self._staleness(new):
            del self.items[max(rivals, key=rivals.__getitem__)]
            self.items.append(new)
        self.seen += 1

    def get_extra_state(self) -> dict[str, Any]:
        return {"items": list(self.items), "seen": self.seen}

    def extra_state_without_images(self) -> dict[str, Any]:
        return {"items": [], "seen": self.seen}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.items, self.seen = list(state["items"]), state["seen"]
