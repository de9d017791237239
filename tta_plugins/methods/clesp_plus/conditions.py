"""Conditions: the kinds of image in a stream, such as its cameras, told apart by the images alone."""

import itertools
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.kept import Table
from tta_plugins.methods.clesp_plus.constants import APART, LEAST_BATCH, MOST_CONDITIONS, WINDOW

# For each number of a signature, about how much it varies among photographs under one condition.
_UNITS = np.array([0.15, 0.12, 0.15, 0.45, 0.15, 0.1, 0.1, 0.1, 0.2, 0.3])


def _size(*maps: Tensor) -> Tensor:
    """The mean absolute value in each image. Maps without pixels have none."""
    return sum(each.abs().mean((1, 2, 3)).nan_to_num() for each in maps) / len(maps) + 1e-3  # type: ignore[return-value]


def _differences(images: Tensor) -> tuple[Tensor, Tensor]:
    return images.diff(dim=3), images.diff(dim=2)


@torch.no_grad()
def signatures(images: Tensor) -> np.ndarray:
    """Ten numbers for each image, which its condition moves more than its content does."""
    images = images.float()
    grey = images.mean(1, keepdim=True)
    brightness = grey.mean((1, 2, 3))
    across, down = _differences(grey)
    halved = F.avg_pool2d(grey, 2, ceil_mode=True)
    slope, halved_slope = _size(across, down), _size(*_differences(halved))
    curvature = _size(across.diff(dim=3), down.diff(dim=2))
    ratios = [
        _size(grey - brightness.view(-1, 1, 1, 1)),  # the contrast
        halved_slope / _size(*_differences(F.avg_pool2d(halved, 2, ceil_mode=True))),  # coarse detail
        slope / halved_slope,  # this and the next two are ever finer detail: blur lowers them, and noise raises them
        curvature / slope,
        _size(across.diff(3, dim=3), down.diff(3, dim=2)) / curvature,
        _size(across.diff(dim=2)) / curvature,  # diagonal detail
        _size((images - grey).diff(dim=3)) / slope + 0.25,  # detail in colour; the offset keeps grey images close
    ]
    levels = [brightness, *grey.flatten(1).aminmax(dim=1)]
    return torch.cat([torch.stack(levels, 1), torch.stack(ratios, 1).log()], 1).cpu().numpy() / _UNITS


def _separation(first: np.ndarray, first_counts: Any, second: np.ndarray, second_counts: Any) -> np.ndarray:
    """Between each of some means and each of others. Above 1 they are apart, and means of few must be further."""
    error = np.sqrt(np.add.outer(1 / np.asarray(first_counts), 1 / np.asarray(second_counts)))
    return cdist(first, second) / (APART * (1 + error))


def group(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut Ward's tree into many groups, and merge them until all are apart. Returns their means and their sizes."""
    if len(points) == 1:
        return points, np.ones(1, int)
    labels = hierarchy.fcluster(hierarchy.ward(points), MOST_CONDITIONS, "maxclust")
    means = np.stack([points[labels == label].mean(0) for label in np.unique(labels)])
    sizes = np.unique(labels, return_counts=True)[1]
    while True:
        separation = _separation(means, sizes, means, sizes)
        np.fill_diagonal(separation, np.inf)
        if separation.min() > 1:
            return means, sizes
        pair = list(np.unravel_index(separation.argmin(), separation.shape))
        means = np.vstack([np.delete(means, pair, 0), np.average(means[pair], 0, sizes[pair])])
        sizes = np.append(np.delete(sizes, pair), sizes[pair].sum())


class Condition(NamedTuple):
    images: int  # of which `centre` is the mean signature
    centre: list[float]
    last_seen: int  # the length of the stream when it was last among the groups


class Recent(NamedTuple):
    """The end of the stream."""

    images: int = 0  # in the whole stream
    signatures: Tensor = torch.zeros(0, len(_UNITS), dtype=torch.float64)  # of the last `WINDOW`
    conditions: list[int] = []  # of twice as many, which `health` reports on
    grouped_at: int = 0  # the length of the stream then


class Conditions(nn.Module):
    """Groups the latest images, and knows a group again when it returns. Conditions go by numbers, from 0 up."""

    def __init__(self) -> None:
        super().__init__()
        self.known = Table(Condition, least_saved=LEAST_BATCH)
        self.stream = Table(Recent)

    @property
    def _recent(self) -> Recent:
        """After a state without private data was loaded, the stream goes on from the last that it shows."""
        if "recent" in self.stream.rows:
            return self.stream.rows["recent"]
        last = max((each.last_seen for each in self.known.rows.values()), default=0)
        return Recent(last, grouped_at=last)

    def _nearest(self, points: np.ndarray) -> tuple[list[int], bool]:
        """For each point, the nearest of the present conditions. Also whether every point lies within its own."""
        grouped_at = self._recent.grouped_at
        present = {number: each for number, each in self.known.rows.items() if each.last_seen == grouped_at}
        if not present:
            return [], False
        distances = cdist(points, [each.centre for each in present.values()])
        return np.array(list(present))[distances.argmin(1)].tolist(), distances.min(1).max() < 2 * APART

    def _match(self, means: np.ndarray, sizes: np.ndarray) -> dict[int, int]:
        """By group, the known condition that it is. Each is taken once, and the large groups choose first."""
        free, matches = dict(self.known.rows), {}
        for place in np.argsort(-sizes, kind="stable").tolist():
            if free:
                counts, centres, _ = zip(*free.values(), strict=True)
                separation = _separation(means[[place]], sizes[[place]], np.array(centres), counts)[0]
                if separation.min() <= 1:
                    matches[place] = number = list(free)[separation.argmin()]
                    del free[number]
        return matches

    def _were_mistaken(self, recent: Recent, means: np.ndarray, matches: dict[int, int]) -> set[int]:
        """The young conditions that were given images of a group which is only now told apart."""
        noted = min(len(recent.conditions), len(recent.signatures))
        groups = cdist(recent.signatures[len(recent.signatures) - noted :].cpu(), means).argmin(1).tolist()
        pairs = zip(recent.conditions[len(recent.conditions) - noted :], groups, strict=True)
        mixed = {number for number, place in pairs if place not in matches and number in self.known.rows}
        return {number for number in mixed if self.known.rows[number].images < 2 * LEAST_BATCH}

    def _regroup(self, earlier: Recent, recent: Recent) -> None:
        means, sizes = group(recent.signatures.numpy())
        known, matches = self.known.rows, self._match(means, sizes)
        unused, mistaken = itertools.count(max(known, default=-1) + 1), self._were_mistaken(earlier, means, matches)
        for number in mistaken:  # they start anew, under other numbers
            del known[number]
        for place, (mean, size) in enumerate(zip(means.tolist(), sizes.tolist(), strict=True)):
            number = matches[place] if matches.get(place) in known else next(unused)
            found = Condition(size, mean, recent.images)
            # The last few images of a condition that has ended say less of it than is known.
            is_remnant = number in known and size < min(known[number].images, LEAST_BATCH)
            known[number] = known[number]._replace(last_seen=recent.images) if is_remnant else found
        # Stray frames go before real conditions, and then those that have been absent longest.
        worth = {n: (c.last_seen == recent.images, c.images >= LEAST_BATCH, c.last_seen) for n, c in known.items()}
        for number in sorted(known, key=worth.__getitem__)[:-MOST_CONDITIONS]:
            del known[number]

    def route(self, images: Tensor) -> list[int]:
        """Take note of a batch, and give the condition of each of its images."""
        points, earlier = signatures(images), self._recent
        window = torch.cat([earlier.signatures.cpu(), torch.from_numpy(points)])[-max(WINDOW, len(points)) :]
        recent = earlier._replace(images=earlier.images + len(points), signatures=window)
        numbers, all_fit = self._nearest(points)
        if not all_fit or recent.images - recent.grouped_at >= min(LEAST_BATCH, len(window) / 2):
            self._regroup(earlier, recent)
            self.stream.rows["recent"] = recent = recent._replace(grouped_at=recent.images)
            numbers, _ = self._nearest(points)
        self.stream.rows["recent"] = recent._replace(conditions=(recent.conditions + numbers)[-2 * WINDOW :])
        return numbers

    def of(self, images: Tensor) -> list[int]:
        """The nearest known condition of each image, present or not. Nothing is noted."""
        shares = self.shares()
        known = {number: each.centre for number, each in self.known.rows.items() if number in shares or not shares}
        if not known:
            return [0] * len(images)
        return np.array(list(known))[cdist(signatures(images), list(known.values())).argmin(1)].tolist()

    def shares(self) -> dict[int, float]:
        """Of the latest images, from the commonest condition."""
        counts = Counter(number for number in self._recent.conditions if number in self.known.rows)
        return {number: count / counts.total() for number, count in counts.most_common()}
