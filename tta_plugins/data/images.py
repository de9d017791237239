"""Labelled images, in memory or in files. An image is a (height, width, 3) array of bytes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tta_plugins.errors import UserError, first_line

UNLABELLED = -1
EXTENSIONS = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


class Images(ABC):
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def __getitem__(self, index: int) -> np.ndarray: ...

    def load(self, count: int) -> Any:
        """Something to index for the first `count` images, which may hold them all in memory."""
        return self

    def require(self, indices: np.ndarray) -> None:  # noqa: B027
        """Refuse now what would be missed later."""

    def signature(self, count: int) -> list[bytes]:
        """Enough to tell the first `count` images from others, without reading them all."""
        return [self.labels.tobytes(), *(self[index].tobytes() for index in range(min(8, count)))]


class ArrayImages(Images):
    def __init__(self, pixels: np.ndarray, labels: Any, loader: Callable[[int], np.ndarray] | None = None) -> None:
        self.pixels, self.labels, self.loader = pixels, np.asarray(labels, dtype=np.int64), loader

    def __getitem__(self, index: int) -> np.ndarray:
        return self.pixels[index]

    def load(self, count: int) -> np.ndarray:
        return self.loader(count) if self.loader else self.pixels


class FileImages(Images):
    """Reads each file when it is asked for. `fit` brings an image to its final size."""

    def __init__(
        self, root: Path, names: Sequence[str], labels: Any, fit: Callable[[Image.Image], Image.Image] | None = None
    ) -> None:
        self.root, self.names, self.labels, self.fit = root, names, np.asarray(labels, dtype=np.int64), fit

    def __getitem__(self, index: int) -> np.ndarray:
        path = self.root / self.names[index]
        try:
            with Image.open(path) as file:
                return np.asarray((self.fit(file) if self.fit else file).convert("RGB"))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise UserError(f"Cannot read the image {path}: {first_line(error)}") from error

    def signature(self, count: int) -> list[bytes]:
        paths = [self.root / name for name in self.names[:count]]
        return [
            self.labels.tobytes(),
            np.array([path.stat().st_size for path in paths]).tobytes(),
            paths[0].read_bytes(),
        ]

    def require(self, indices: np.ndarray) -> None:
        missing = [self.names[index] for index in indices if not (self.root / self.names[index]).is_file()]
        if missing:
            raise UserError(f"{len(missing)} of {len(indices)} images are missing, such as {self.root / missing[0]}.")


def fit_photo(size: tuple[int, int], image: Image.Image) -> Image.Image:
    """Turn upright, scale the shorter side and crop the centre."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # converting would clip all but the darkest 256 levels
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return ImageOps.fit(image.convert("RGB"), size, Image.Resampling.BILINEAR)


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def subfolders(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}.")
    return [path.name for path in _visible(folder) if path.is_dir()]


def image_files(folder: Path) -> list[str]:
    return [path.name for path in _visible(folder) if path.suffix.lower() in EXTENSIONS and not path.is_dir()]


def list_by_class(root: Path, class_numbers: dict[str, int]) -> tuple[list[str], list[int]]:
    """Names and labels of `<class>/<image>`, in the order of the file names, which interleaves the classes."""
    found = sorted(
        (file, name) for name in subfolders(root) if name in class_numbers for file in image_files(root / name)
    )
    if not found:
        raise UserError(f"{root} holds no images in class folders.")
    return [f"{name}/{file}" for file, name in found], [class_numbers[name] for _, name in found]
