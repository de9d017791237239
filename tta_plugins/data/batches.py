"""Choosing samples, and making batches of floats from their bytes."""

import re
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from tta_plugins.data.dataset import Dataset
from tta_plugins.data.images import FileImages, Images
from tta_plugins.errors import UserError
from tta_plugins.names import UNKNOWN, UNLABELLED
from tta_plugins.utils.files import usable_cpus

_WORTH_WORKERS = 256  # images; starting processes costs more than reading fewer


@dataclass(frozen=True)
class Samples:
    """Sample i is image `indices[i]` of `sources[domains[i]]`."""

    sources: Sequence[Images]
    domains: np.ndarray
    indices: np.ndarray

    @classmethod
    def of(cls, images: Images, indices: np.ndarray) -> "Samples":
        return cls([images], np.zeros(len(indices), dtype=np.int64), indices)

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def labels(self) -> np.ndarray:
        labels = np.empty(len(self), dtype=np.int64)
        for number, source in enumerate(self.sources):
            labels[self.domains == number] = source.labels[self.indices[self.domains == number]]
        return labels

    def take(self, positions: np.ndarray | slice) -> "Samples":
        return Samples(self.sources, self.domains[positions], self.indices[positions])


def _leave_requeueing(worker: int) -> None:
    """SLURM signals every process of a job, and a worker would answer with the handler that it inherited."""
    for name in {"SIGUSR1", "SIGUSR2"} & signal.Signals.__members__.keys():
        signal.signal(signal.Signals[name], signal.SIG_IGN)


@dataclass(frozen=True)
class Batches(Sequence[Any]):
    """Read anew each time."""

    samples: Samples
    size: int
    device: torch.device
    workers: int = 0
    any_shape: bool = False  # for batches of one
    with_labels: bool = False  # only source images are ever served so

    def __len__(self) -> int:
        return -(-len(self.samples) // self.size)

    def __getitem__(self, number: Any) -> Any:
        first = range(0, len(self.samples), self.size)[number]
        return next(iter(replace(self, samples=self.samples.take(slice(first, first + self.size)), workers=0)))

    def _read(self, loaded: list[Any], shape: tuple[int, ...], first: int) -> Any:
        """The bytes of one batch. An error is returned, since from a worker it would come wrapped in a traceback."""
        samples, images = self.samples.take(slice(first, first + self.size)), []
        for domain, index in zip(samples.domains, samples.indices, strict=True):
            try:
                images.append(image := (source := loaded[domain])[index])
            except UserError as error:
                return error
            if image.shape != shape and not self.any_shape:
                where = source.root / source.names[index] if isinstance(source, FileImages) else "An image"
                return UserError(f"{where} has the shape {image.shape}, not {shape}.")
        return torch.from_numpy(np.stack(images))

    def __iter__(self) -> Iterator[Any]:
        samples = self.samples
        loaded = [source.load(int(samples.indices.max()) + 1) for source in samples.sources]
        read = partial(self._read, loaded, samples.sources[samples.domains[0]][samples.indices[0]].shape)
        firsts: Any = range(0, len(samples), self.size)
        loader: Any = map(read, firsts)
        if self.workers and samples.sources[0].is_slow and len(samples) >= _WORTH_WORKERS:
            # With its own generator the loader leaves the method's random numbers alone.
            options: dict[str, Any] = dict(generator=torch.Generator(), worker_init_fn=_leave_requeueing)
            loader = DataLoader(firsts, None, num_workers=min(self.workers, usable_cpus()), collate_fn=read, **options)
        for batch, labels in zip(loader, torch.from_numpy(samples.labels).split(self.size), strict=True):
            if isinstance(batch, UserError):
                raise batch
            images = batch.to(self.device).permute(0, 3, 1, 2) / 255
            yield (images, labels.to(self.device)) if self.with_labels else images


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
    """The last `count` that the stream does not hold in any form, or with -1 all. With labels, they are shuffled."""
    images = dataset.source()
    if with_labels and (images.labels == UNLABELLED).any():
        raise UserError("This method needs the clean images in class folders.")
    allowed = np.flatnonzero((images.labels != UNKNOWN) & ~in_stream(images, dataset, stream))
    if max(count, 1) > len(allowed):
        raise UserError(
            f"SOURCE.NUM_SAMPLES is {count}, but there are only {len(allowed)} clean images that are not among the "
            "test images, which would leak. Name others in CLEAN_DIR, or lower SOURCE.NUM_SAMPLES or CORRUPTION.NUM_EX."
        )
    indices = allowed[-(count if count > 0 else MOST_IMAGES) :]
    pool = range(len(allowed) - len(indices), len(images))
    if with_labels:
        indices = np.random.RandomState(0).permutation(indices)
    return SourceSamples([images], np.zeros(len(indices), dtype=np.int64), indices, pool)
