"""Choosing the clean images that a method asks for."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tta_plugins.catalogue import UNKNOWN, UNLABELLED
from tta_plugins.data.batches import Samples
from tta_plugins.data.dataset import Dataset
from tta_plugins.data.images import FileImages, Images
from tta_plugins.errors import UserError

MOST_IMAGES = 100_000  # where all are asked for; Marsden and Döbler's prototypes stop there too


@dataclass(frozen=True)
class SourceSamples(Samples):
    pool: range  # holds the images that any seed would be given


def _stems(images: FileImages, indices: Sequence[int]) -> list[str]:
    """Without what `corrupt` adds to a name."""
    return [re.sub(r"(\.[a-zA-Z]{3,4})?(_crop\d+)?\.\w+$", "", images.names[index]) for index in indices]


def in_stream(images: Images, dataset: Dataset, stream: Sequence[Samples]) -> np.ndarray:
    """For each clean image, whether the stream holds a version of it: by its name, or else by its place."""
    held, names = np.zeros(len(images), dtype=bool), set()
    for samples in stream:
        for number, domain in enumerate(samples.sources):
            indices = samples.indices[samples.domains == number]
            if isinstance(domain, FileImages):
                names.update(_stems(domain, indices.tolist()))
            elif dataset.source_is_in_stream or domain is images:
                indices = indices if domain.places_in_source is None else domain.places_in_source[indices]
                held[indices[indices < len(images)]] = True
    if isinstance(images, FileImages):
        held |= [stem in names for stem in _stems(images, range(len(images)))]
    return held


def choose_source(dataset: Dataset, stream: Sequence[Samples], count: int, with_labels: bool) -> SourceSamples:
    """The last `count`, or with -1 all. With labels, they are shuffled, and none is an image of the stream."""
    images = dataset.source()
    if with_labels and (images.labels == UNLABELLED).any():
        raise UserError("This method needs the clean images in class folders.")
    held = in_stream(images, dataset, stream)
    allowed = np.flatnonzero((images.labels != UNKNOWN) & ~(held & with_labels))
    if max(count, 1) > len(allowed):
        apart = (
            " that the stream does not hold, as their labels would leak. Name others in CLEAN_DIR"
            if with_labels
            else ""
        )
        raise UserError(f"SOURCE.NUM_SAMPLES is {count}, but there are only {len(allowed)} clean images{apart}.")
    indices = allowed[-(count if count > 0 else MOST_IMAGES) :]
    if held[indices].any():
        message = (
            f"The method reads the last {len(indices)} clean images, whose corrupted versions the stream may hold."
        )
        warnings.warn(message, stacklevel=1)
    pool = range(len(allowed) - len(indices), len(images))
    if with_labels:
        indices = np.random.RandomState(0).permutation(indices)
    return SourceSamples([images], np.zeros(len(indices), dtype=np.int64), indices, pool)
