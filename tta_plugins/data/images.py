"""Reading labelled images. An image is a (height, width, 3) array of bytes."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from tta_plugins.errors import UserError, first_line
from tta_plugins.utils.files import fingerprint

pillow_heif.register_heif_opener()


class Images(ABC):
    labels: np.ndarray
    places_in_source: np.ndarray | None = None  # of each image among the clean ones, if it is not its own index
    is_slow = False  # whether workers should read ahead

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def __getitem__(self, index: int) -> np.ndarray: ...

    def example(self, index: int) -> np.ndarray:
        """An image of that one's shape, for trying the members."""
        return self[index]

    def mask(self, index: int, classes: int) -> np.ndarray | None:
        """The class of each pixel, if the image has a mask. Pixels that do not count have a number past the classes."""
        return None

    @property
    def stored_labels(self) -> np.ndarray:
        """As predictions and hashes hold them. There a 0 also marks an image that has a mask in place of a label."""
        return self.labels

    def load(self, count: int) -> Any:
        """Something to index for the first `count` images, which may hold them all in memory."""
        return self

    def uncropped(self, most: int) -> "Images":
        """The same images in their own proportions, with a shorter side of at most `most` pixels."""
        return self

    def require(self, indices: np.ndarray) -> None:  # noqa: B027
        """Refuse now what would be missed later."""

    @abstractmethod
    def content_hash(self, rows: range) -> str:
        """Of every byte of these images, and their labels."""

    def signature(self, count: int) -> list[bytes]:
        """A sample of the first `count` images, by which every release tells which runs may share a table."""
        return [self.stored_labels.tobytes(), *(self[index].tobytes() for index in range(min(8, count)))]


class ArrayImages(Images):
    """One domain's images, held in an array. `Dataset.corrupted` and `Dataset.clean` return these.

    Args:
        pixels: Bytes, as (images, height, width, 3), or without the last axis for grey images.
        labels: A class number for each image, or -1 where there is no label.
        loader: Given a count, returns that many of the first images. For `pixels` that are slow to read one by one.
    """

    def __init__(self, pixels: np.ndarray, labels: Any, loader: Callable[[int], np.ndarray] | None = None) -> None:
        pixels, labels = np.asarray(pixels), np.asarray(labels)
        if pixels.dtype != np.uint8 or pixels.ndim < 3 or pixels.shape[3:] not in ((), (3,)) or not pixels.size:
            raise UserError(f"Images must be uint8, (images, height, width, 3); not {pixels.dtype}, {pixels.shape}.")
        if labels.shape != pixels.shape[:1] or labels.dtype.kind not in "iub":
            raise UserError(f"{len(pixels)} images need as many integer labels; not {labels.dtype}, {labels.shape}.")
        self.pixels = pixels if pixels.ndim == 4 else pixels[..., None].repeat(3, axis=3)
        self.labels, self.loader = labels.astype(np.int64), loader

    def __getitem__(self, index: int) -> np.ndarray:
        return self.pixels[index]

    def content_hash(self, rows: range) -> str:
        return fingerprint(*(values[rows.start : rows.stop].tobytes() for values in (self.stored_labels, self.pixels)))

    def load(self, count: int) -> np.ndarray:
        return self.loader(count) if self.loader else self.pixels


class FileImages(Images):
    """Reads each file when it is asked for. `fit` brings an image to its final size."""

    is_slow = True

    def __init__(
        self, root: Path, names: Sequence[str], labels: Any, passed_over: Sequence[Path] = (), fit: Any = None
    ) -> None:
        self.root, self.names, self.labels = root, names, np.asarray(labels, dtype=np.int64)
        self.passed_over, self.fit = passed_over, fit

    def __getitem__(self, index: int) -> np.ndarray:
        return np.asarray(read_image(self.root / self.names[index], self.fit))

    def uncropped(self, most: int) -> Images:
        # The published loaders pass EXIF's orientation over.
        turns = getattr(self.fit, "func", None) in (fit_photo, upright)
        return FileImages(self.root, self.names, self.labels, fit=partial(upright if turns else shrunk, most))

    def signature(self, count: int) -> list[bytes]:
        paths = [self.root / name for name in self.names[:count]]
        sizes = np.array([path.stat().st_size for path in paths])
        return [self.stored_labels.tobytes(), sizes.tobytes(), paths[0].read_bytes()]

    def content_hash(self, rows: range) -> str:
        files = [fingerprint((self.root / self.names[row]).read_bytes()) for row in rows]
        return fingerprint(self.stored_labels[rows.start : rows.stop].tobytes(), files)

    def require(self, indices: np.ndarray) -> None:
        missing = [self.names[index] for index in indices if not (self.root / self.names[index]).is_file()]
        if missing:
            raise UserError(f"{len(missing)} of {len(indices)} images are missing, such as {self.root / missing[0]}.")


def read_image(path: Path, fit: Any = None, frame: int = 0) -> Image.Image:
    """In RGB. `fit` brings it to its final size."""
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles one that is to be rotated.
        with path.open("rb") as content, Image.open(content) as file:
            if frame:
                file.seek(frame)
            image = opaque(eight_bit(file))
            return (fit(image) if fit else image).convert("RGB")
    except Image.UnidentifiedImageError as error:
        raise UserError(f"Cannot read the image {path}: it is damaged, or of an unknown format.") from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the image {path}: {first_line(error)}") from error


def eight_bit(image: Image.Image) -> Image.Image:
    """16 bits keep their upper 8, where converting would clip all but the darkest 256 levels."""
    is_deep = any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))  # Pillow reduces colour by itself
    # It scales a PGM of more than 8 bits to 16, and holds it as 32.
    if image.mode in ("I;16", "I;16L", "I;16B", "I;16N") or (image.mode, image.format) in (("I", "PPM"), ("I", "PNG")):
        info, image, is_deep = image.info, Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)), True
        image.info = info  # it holds the orientation
    if is_deep and 0 < np.asarray(image.convert("RGB")).max() < 16:
        raise ValueError("it uses at most 12 of its 16 bits, and so is nearly black. Scale it to 8 or to 16 bits.")
    if image.mode.startswith(("I", "F")):
        kind = "floating-point" if image.mode == "F" else "signed or 32-bit"
        raise ValueError(f"its pixels are {kind} numbers, whose range is unknown. Save it with 8 or 16 bits.")
    return image


def opaque(image: Image.Image) -> Image.Image:
    """On white, as a viewer shows it."""
    if not image.has_transparency_data:
        return image
    layered = image.convert("RGBA")
    shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), layered).convert("RGB")
    if np.asarray(shown).min() > 223 and np.ptp(np.asarray(layered)[..., 3]) > 127:
        raise ValueError("it is white on a transparent background, so on white it is blank. Give it a background.")
    shown.info = image.info
    return shown


def through_jpeg(pixels: np.ndarray, quality: int = 85) -> np.ndarray:
    """By default, at the quality of ImageNet-C's files."""
    stored = io.BytesIO()
    Image.fromarray(pixels).save(stored, "JPEG", quality=quality)
    return np.asarray(Image.open(stored, formats=["JPEG"]))


def upright(most: int, image: Image.Image) -> Image.Image:
    return shrunk(most, ImageOps.exif_transpose(image))


def shrunk(most: int, image: Image.Image, resample: int = Image.Resampling.BILINEAR) -> Image.Image:
    """A shorter side of over `most` pixels is scaled down to that, unless it is 0."""
    image = image.convert("RGB")
    if 0 < most < min(image.size):
        width, height = (round(side * most / min(image.size)) for side in image.size)
        return image.resize((width, height), resample)
    return image


class ResizeCrop(NamedTuple):
    """How a photograph is brought to a size."""

    squash: bool = False  # or else keep its proportions, and crop the longer side
    kept: float = 1.0  # the share of each side that is left after cropping the centre once more
    resample: int = Image.Resampling.BILINEAR

    def margin(self, excess: int) -> int:
        return excess // 2  # as transformers' image processors round

    def apply(self, size: tuple[int, int], image: Image.Image) -> Image.Image:
        width, height = (int(side / self.kept + 1e-6) for side in size)
        if not self.squash:
            factor = max(width / image.width, height / image.height)
            width, height = (int(side * factor + 1e-6) for side in image.size)
        left, top = self.margin(width - size[0]), self.margin(height - size[1])
        scaled = image.convert("RGB").resize((width, height), self.resample)
        return scaled.crop((left, top, left + size[0], top + size[1]))


class TorchvisionResizeCrop(ResizeCrop):
    def margin(self, excess: int) -> int:
        return round(excess / 2)


CENTRE_CROP = ResizeCrop()
IMAGENET_CROP = TorchvisionResizeCrop(kept=224 / 256)


def fit_photo(size: tuple[int, int], image: Image.Image, resize_crop: ResizeCrop = CENTRE_CROP) -> Image.Image:
    """Turn upright, scale, and crop the centre."""
    image = ImageOps.exif_transpose(image).convert("RGB")
    if resize_crop == CENTRE_CROP:
        return ImageOps.fit(image, size, Image.Resampling.BILINEAR)
    return resize_crop.apply(size, image)
