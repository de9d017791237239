"""Continually changing corruptions (Press et al., 2023), generated from clean images as a run goes.

The stream is cut into parts of equal length, which are its domains.
"""

import itertools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from filelock import FileLock
from numpy.random import Generator, default_rng
from PIL import Image

from tta_plugins.data import drift
from tta_plugins.data.dataset import Classify, Dataset, Drift, Request
from tta_plugins.data.demo import Demo
from tta_plugins.data.drift import Cell, Steps
from tta_plugins.data.folder import Folder
from tta_plugins.data.graded import GRADED, corrupted, frost_pictures
from tta_plugins.data.imagenet import ImageNetC, validation_folder, wordnet_ids
from tta_plugins.data.images import IMAGENET_CROP, FileImages, Images, through_jpeg
from tta_plugins.data.listing import class_folders, list_by_class
from tta_plugins.data.streams import long_tail
from tta_plugins.errors import UserError, explaining
from tta_plugins.names import UNKNOWN
from tta_plugins.utils.console import progress
from tta_plugins.utils.files import fingerprint, write_json

TABLES = "ccc_accuracy_matrix.pickle"
# The accuracy in percent that a frozen model is to keep, and the corruptions.
LEVELS = {
    "easy": (40, list(GRADED)),
    "medium": (20, [name for name in GRADED if name != "jpeg_compression"]),
    "hard": (0, ["gaussian_noise", "shot_noise", "impulse_noise", "contrast"]),
}
_OF_CELLS, _OF_IMAGES, _OF_MEASURING = range(3)  # each has random numbers of its own


def in_cell(pixels: np.ndarray, cell: Cell, rng: Generator) -> np.ndarray:
    once = corrupted(pixels, cell.first, cell.first_severity, rng)
    return through_jpeg(corrupted(once, cell.second, cell.second_severity, rng))


def random_view(size: tuple[int, int], rng: Generator, image: Image.Image) -> Image.Image:
    """As torchvision's RandomResizedCrop and RandomHorizontalFlip, which take no generator."""
    for _ in range(10):
        area, ratio = image.width * image.height * rng.uniform(0.08, 1), (4 / 3) ** rng.uniform(-1, 1)
        width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < width <= image.width and 0 < height <= image.height:
            left, top = int(rng.integers(image.width - width + 1)), int(rng.integers(image.height - height + 1))
            break
    else:
        width, height = min(image.width, round(image.height * 4 / 3)), min(image.height, round(image.width * 4 / 3))
        left, top = (image.width - width) // 2, (image.height - height) // 2
    view = image.convert("RGB").crop((left, top, left + width, top + height)).resize(size, Image.Resampling.BILINEAR)
    return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else view


class Part(Images):
    """A stretch of the stream. An image depends on the seed and its place alone, whichever worker makes it."""

    is_slow = True

    def __init__(self, dataset: "Drifting", places: range) -> None:
        self.dataset, self.places = dataset, places
        speed = dataset.drift.speed
        drawn = [dataset.drawn_for(cell) for cell in range(places.start // speed, -(-places.stop // speed))]
        self.originals = np.concatenate(drawn)[places.start % speed :][: len(places)].astype(np.int32)
        self.labels = dataset.originals.labels[self.originals]

    def __getitem__(self, index: int) -> np.ndarray:
        dataset, place = self.dataset, self.places[index]
        rng = default_rng([dataset.drift.seed, _OF_IMAGES, place])
        return in_cell(dataset.view(self.originals[index], rng), dataset.cells[place // dataset.drift.speed], rng)

    def example(self, index: int) -> np.ndarray:
        return self.dataset.originals[self.originals[index]]

    def content_hash(self, rows: range) -> str:
        """Of what it is made from, which is the same at every seed."""
        return self.dataset.pool_hash

    def signature(self, count: int) -> list[bytes]:
        return [self.dataset.pool_hash.encode()]


class Drifting(Dataset):
    """Write `all_clean`. The paths are laid by `calibrate`, before which no image can be made."""

    drifts = True
    left_out: ClassVar[Sequence[str]] = ()  # corruptions
    cells: list[Cell]

    @classmethod
    def domain_names(cls, request: Request) -> list[str]:
        return [f"part{number + 1}" for number in range(request.drift.parts)]

    @classmethod
    def settled_keys(cls, keys: Mapping[str, Any]) -> dict[str, Any]:
        return {"CORRUPTION.NUM_EX": cls.standard_count} if keys["CORRUPTION.NUM_EX"] == -1 else {}

    @property
    def drift(self) -> Drift:
        return self.request.drift

    def all_clean(self) -> Images:
        raise NotImplementedError

    @cached_property
    def originals(self) -> Images:
        return self.all_clean()

    @cached_property
    def pool(self) -> np.ndarray:
        """The places of the originals that the stream is drawn from."""
        if self.drift.held_out >= len(self.originals):
            raise UserError(f"CCC.HELD_OUT leaves none of the {len(self.originals)} clean images for the stream.")
        return long_tail(self.originals.labels[: len(self.originals) - self.drift.held_out], self.drift.imbalance)

    @cached_property
    def pool_hash(self) -> str:
        return fingerprint(self.originals.content_hash(range(len(self.originals))), self.pool.tobytes())

    def drawn_for(self, cell: int) -> np.ndarray:
        rng, count = default_rng([self.drift.seed, _OF_CELLS, cell]), self.drift.speed
        return rng.choice(self.pool, count, replace=count > len(self.pool))

    def view(self, original: int, rng: Generator) -> np.ndarray:
        return self.originals[original]

    def corrupted(self, name: str, severity: int) -> Images:
        first = self.domain_names(self.request).index(name) * self.request.count
        return Part(self, range(first, first + self.request.count))

    def clean(self) -> Images:
        return self.originals

    def source(self) -> Images:
        """Those that the stream is drawn from keep their places, and are never chosen."""
        images, streamed = copy(self.originals), len(self.originals) - self.drift.held_out
        if self.clean_dir and isinstance(images, FileImages):
            names = set(images.names[:streamed])
            images = FileImages(self.clean_dir, *list_by_class(self.clean_dir, self.class_names), images.fit)
            images.labels[[name in names for name in images.names]] = UNKNOWN
        elif self.drift.held_out:
            images.labels = np.where(np.arange(len(images)) < streamed, UNKNOWN, images.labels)
        else:
            raise UserError(
                "This method needs clean images, and the stream is drawn from all that there are. Name others in "
                "CLEAN_DIR, such as the training set, or keep some out of the stream with CCC.HELD_OUT 2000."
            )
        return images

    @property
    def tables_file(self) -> Path | None:
        """The authors' accuracies, if they apply and are there."""
        return None

    @property
    def passed_over(self) -> list[Path] | None:
        return list(self.originals.passed_over) if isinstance(self.originals, FileImages) else None

    def _measured_accuracy(self, classify: Classify, cell: Cell) -> float:
        """On the same images in every cell, so that neighbours differ by their corruptions alone."""
        rng = default_rng([0, _OF_MEASURING])
        chosen = rng.choice(self.pool, min(self.drift.cell_images, len(self.pool)), replace=False)
        pixels = np.stack([in_cell(self.originals[original], cell, rng) for original in chosen])
        return float(100 * np.mean(classify(pixels) == self.originals.labels[chosen]))

    def _lay(self, path_of: Callable[[str, str], list[Steps]]) -> None:
        count = -(-self.drift.parts * self.request.count // self.drift.speed)
        self.cells = list(itertools.islice(drift.cells(self._corruptions, self.drift.seed, cache(path_of)), count))
        self.path_hash = fingerprint(self.cells, self.drift.seed)

    @property
    def _corruptions(self) -> list[str]:
        return [name for name in LEVELS[self.drift.level][1] if name not in self.left_out]

    def _lay_by_measuring(self, classify: Classify, file: Path, target: float) -> None:
        with explaining(f"{file} is damaged", ValueError, TypeError, advice=". Remove it."):
            known = dict(json.loads(file.read_bytes())) if file.exists() else {}

        def accuracy(first: str, second: str, steps: Steps) -> float:
            cell = Cell(first, second, steps[0] / 4, steps[1] / 4)
            key = " ".join(f"{name} {step}" for name, step in zip((first, second), steps, strict=True) if step)
            if key not in known:
                known[key] = self._measured_accuracy(classify, cell)
                write_json(file, known)
                bar.update()
            return known[key]

        with progress(None, unit="cell", desc="measuring the paths") as bar:
            self._lay(lambda first, second: drift.path_by_measuring(partial(accuracy, first, second), target))

    def calibrate(self, classify: Classify, members_hash: str, cache_folder: Path) -> list[str]:
        target = LEVELS[self.drift.level][0]
        if "frost" in self._corruptions:
            frost_pictures()  # refuses now, and not hours into the run
        if self.tables_file:
            tables = drift.read_tables(self.tables_file, self._corruptions)
            self._lay(lambda first, second: drift.path_in_table(tables[first, second], target))
            return [f"The paths follow the authors' accuracies, in {self.tables_file}."]
        file = cache_folder / "ccc" / f"{fingerprint(members_hash, self.pool_hash, self.drift.cell_images)[:16]}.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock")):
            # Among few classes a guess is often right, so the target counts from there.
            self._lay_by_measuring(classify, file, target + (100 - target) / self.classes)
        return [
            f"The paths follow the members' own accuracies, which are kept in {file}. This is not the official CCC."
        ]


class CCC(Drifting):
    name, title, family, published = "ccc", "CCC", "imagenet", True
    classes, side, standard_count, standard_batch = 1000, 224, 75_000, 64
    implied_keys = ImageNetC.implied_keys
    downloads = (
        "by hand: ImageNet's validation set, from https://image-net.org",
        f"by hand, for the official paths: {TABLES}, from the authors of github.com/oripress/CCC",
        "by hand, for methods that take source images: some of ImageNet's training set, for CLEAN_DIR",
    )

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.class_names, self.source_is_in_stream = wordnet_ids(), False

    def all_clean(self) -> Images:
        folder = validation_folder(self.root, None)
        return FileImages(folder, *list_by_class(folder, self.class_names), partial(IMAGENET_CROP.apply, self.size))

    def view(self, original: int, rng: Generator) -> np.ndarray:
        images: Any = copy(self.originals)
        images.fit = partial(random_view, self.size, rng)
        return images[original]

    @property
    def tables_file(self) -> Path | None:
        return self.root / TABLES if (self.root / TABLES).exists() else None

    @property
    def official(self) -> bool:
        return self.tables_file is not None and len(self.pool) == ImageNetC.images


class CCCFolder(Drifting, Folder):
    """`DATA_DIR/<class>/<image>`. The images are neither cropped nor mirrored, which could change their class."""

    name, title, standard_count = "ccc_folder", "CCC on a folder", 10_000

    def __init__(self, request: Request) -> None:
        Dataset.__init__(self, request)
        self.class_names, self.source_is_in_stream = list(request.class_names) or class_folders(self.root), False
        self.classes = len(self.class_names)
        if self.classes < 2:
            raise UserError(f"CCC's paths follow an accuracy, so {self.root} needs its images in class folders.")
        self.size = (request.side, request.side) if request.side else self._commonest_size(self.root)

    def all_clean(self) -> Images:
        return self._open(self.root)


class CCCDemo(Drifting):
    name, title, standard_count = "ccc_demo", "CCC on the demo digits", 1280
    classes, side, class_names, caveat = Demo.classes, Demo.side, Demo.class_names, Demo.caveat
    left_out = ("frost",)  # its pictures come with an extra

    def all_clean(self) -> Images:
        return Demo(self.request).clean()

    def source(self) -> Images:
        return Demo(self.request).source()
