"""The frames that `predict` answers: images, the pages of a file that has several, or those of a video."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from tta_plugins.data.images import read_image
from tta_plugins.data.listing import describe_passed_over, is_image, list_unlabelled
from tta_plugins.data.streams import Stream, choose_images
from tta_plugins.errors import UserError, first_line
from tta_plugins.names import UNLABELLED
from tta_plugins.utils.files import distinct_stems
from tta_plugins.utils.imports import import_extra

# In other formats, further frames are previews, layers or other sizes of the one image.
_WITH_PAGES = ("TIFF", "GIF", "PNG", "WEBP", "AVIF")
_READ_AHEAD = 16


class Frame(NamedTuple):
    file: str
    number: int | None  # from 0, in a file that has several
    stem: str  # of its output files, which is no other frame's
    picture: Image.Image  # upright, and at the file's size


class Frames(ABC):
    """Read anew each time. What cannot be read is left out, and is noted in `failures`."""

    is_in_time_order = False
    count: int | None
    note = ""

    def __init__(self) -> None:
        self.failures: dict[tuple[str, int | None], str] = {}

    @abstractmethod
    def __iter__(self) -> Iterator[Frame]: ...


def _pages(path: Path) -> list[int | None]:
    with suppress(Exception), Image.open(path) as image:  # a damaged file is named when its turn comes
        if image.format in _WITH_PAGES and (count := getattr(image, "n_frames", 1)) > 1:
            return list(range(count))
    return [None]


def _stem(stem: str, number: int | None) -> str:
    return stem if number is None else f"{stem}/{number:06}"


class ImageFiles(Frames):
    def __init__(self, path: Path, stream: Stream, workers: int) -> None:
        super().__init__()
        self.root, self.workers, names = path.parent, max(1, workers), [path.name]
        if path.is_dir():
            self.root, (names, _, passed_over) = path, list_unlabelled(path, any_depth=True)
            self.note = describe_passed_over(passed_over) if passed_over else ""
        if not names:
            raise UserError(f"There are no images in {path}. {self.note} Name a video by its own file.")
        self.stems = dict(zip(names, distinct_stems(names), strict=True))
        places = [(name, number) for name in names for number in _pages(self.root / name)]
        self.places = [places[index] for index in choose_images(np.full(len(places), UNLABELLED), stream, 0)]
        self.count = len(self.places)

    def _read(self, place: tuple[str, int | None]) -> Frame | None:
        name, number = place
        try:
            picture = read_image(self.root / name, ImageOps.exif_transpose, number or 0)
        except UserError as error:
            self.failures[place] = str(error) + ("" if number is None else f" (frame {number})")
            return None
        return Frame(name, number, _stem(self.stems[name], number), picture)

    def __iter__(self) -> Iterator[Frame]:
        with ThreadPoolExecutor(self.workers) as pool:
            for first in range(0, len(self.places), _READ_AHEAD):
                yield from filter(None, pool.map(self._read, self.places[first : first + _READ_AHEAD]))


class Video(Frames):
    is_in_time_order = True

    def __init__(self, path: Path, stream: Stream) -> None:
        super().__init__()
        self.path, self.av = path, import_extra("av", "video", f"{path} is no image, and reading a video")
        self.first, self.end = stream.offset, stream.end if stream.end > 0 else None
        self.count = None
        with suppress(self.av.FFmpegError, IndexError), self._opened() as container:
            self.count = len(range(container.streams.video[0].frames)[self.first : self.end]) or None

    def _opened(self) -> Any:
        """A playlist may name other hosts, and only files are read."""
        return self.av.open(str(self.path.absolute()), options={"protocol_whitelist": "file"})

    def __iter__(self) -> Iterator[Frame]:
        number = -1
        try:
            with self._opened() as container:
                for number, frame in enumerate(container.decode(video=0)):
                    if number == self.end:
                        return
                    if number >= self.first:
                        picture = frame.to_image().rotate(frame.rotation, expand=True)  # as a phone was held
                        yield Frame(self.path.name, number, f"{number:06}", picture)
        except (self.av.FFmpegError, IndexError) as error:
            reason = f"Cannot read {self.path} as a video, from its frame {number + 1} on: {first_line(error)}"
            self.failures[self.path.name, number + 1] = reason


def frames_in(path: Path, stream: Stream, workers: int) -> Frames:
    if not path.exists():
        raise UserError(f"There is no folder or file {path}.")
    return ImageFiles(path, stream, workers) if path.is_dir() or is_image(path) else Video(path, stream)


def in_batches(
    frames: Frames, fit: Callable[[Image.Image], Image.Image], size: int, keep_pictures: bool
) -> Iterator[tuple[list[Frame], np.ndarray]]:
    """Each with the pixels that `fit` gives. A batch ends early where their shape changes."""
    batch, pixels = list[Frame](), list[np.ndarray]()
    for frame in frames:
        fitted = fit(frame.picture)
        if batch and (len(batch) == size or pixels[0].shape[:2] != (fitted.height, fitted.width)):
            yield batch, np.stack(pixels)
            batch, pixels = [], []
        batch.append(frame if keep_pictures else frame._replace(picture=fitted))
        pixels.append(np.asarray(fitted))
    if batch:
        yield batch, np.stack(pixels)
