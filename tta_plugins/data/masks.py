"""Masks as people save them: which file is whose, which way up it is, and what its numbers mean."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageColor, ImageOps

from tta_plugins.data.listing import list_unlabelled
from tta_plugins.errors import UserError, explaining
from tta_plugins.names import IGNORED

_COLOUR = 2**24  # a pixel that is not grey has this value, plus its colour as 0xRRGGBB
_WHITE = (255, 65535)


# Which file is whose


def _by_affix(frames: Sequence[PurePosixPath], masks: Mapping[PurePosixPath, str]) -> list[list[str]]:
    """Each way in which one addition, such as `_mask`, leads from every frame's name to a mask's."""
    pattern = re.compile(rf"(|.*\D){re.escape(frames[0].name)}(|\D.*)")
    affixes = {found.groups() for mask in masks if (found := pattern.fullmatch(mask.name))}
    ways = {affix: [frame.with_name(frame.name.join(affix)) for frame in frames] for affix in sorted(affixes)}
    whole = {affix: [masks[stem] for stem in stems] for affix, stems in ways.items() if set(stems) <= masks.keys()}
    return [whole["", ""]] if ("", "") in whole else list(whole.values())


def _without_common_words(stems: Sequence[PurePosixPath]) -> list[PurePosixPath]:
    """`img_01_rgb` and `img_02_rgb` become `01` and `02`."""
    words = [re.findall(r"\d+|[^\W\d_]+", stem.name) for stem in stems]
    for end in (0, -1):
        while min(map(len, words)) > 1 and len({each[end] for each in words}) == 1 and not words[0][end].isdigit():
            for each in words:
                del each[end]
    return [stem.parent / "_".join(each) for stem, each in zip(stems, words, strict=True)]


def masks_of(folder: Path, names: Sequence[str]) -> list[Path]:
    """Those in `folder/masks` of the images in `folder/images`. All names may differ by one addition."""
    if not (home := folder / "masks").is_dir() or not names:
        return []
    frames, masks = [PurePosixPath(name).with_suffix("") for name in names], dict[PurePosixPath, str]()
    for name in list_unlabelled(home, any_depth=True).names:
        if (other := masks.setdefault(PurePosixPath(name).with_suffix(""), name)) != name:
            raise UserError(f"{home} holds both {other} and {name}. Keep one mask for each image.")
    ways = _by_affix(frames, masks)
    if len(ways) > 1:
        raise UserError(f"The mask of {names[0]} may be {ways[0][0]} or {ways[1][0]}. Keep one kind in {home}.")
    if not ways and masks:
        short, wanted = _without_common_words(list(masks)), _without_common_words(frames)
        by_short = dict(zip(short, masks.values(), strict=True))
        if len(by_short) == len(masks) and len(set(wanted)) == len(set(frames)) and set(wanted) <= by_short.keys():
            ways = [[by_short[stem] for stem in wanted]]
    if not ways:
        stems = "\n".join(mask.name for mask in masks)
        pairs = zip(names, frames, strict=True)
        lacking = [
            name for name, frame in pairs if not re.search(rf"(?<![^\W_]){re.escape(frame.name)}(?![^\W_])", stems)
        ] or list(names)
        raise UserError(f"{len(lacking)} image(s) have no mask in {home}, such as {folder / 'images' / lacking[0]}.")
    return [home / name for name in ways[0]]


# One file


class Geometry(NamedTuple):
    """Of a frame's file."""

    size: tuple[int, ...]  # as stored
    orientation: int  # by EXIF. From 5 up, width and height change places

    @classmethod
    def of(cls, path: Path) -> "Geometry":
        with explaining(f"Cannot read the image {path}", OSError, SyntaxError), Image.open(path) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            is_upright = image.format == "TIFF" and orientation in range(5, 9)  # Pillow gives a TIFF's size so
            return cls(image.size[:: -1 if is_upright else 1], orientation if orientation in range(1, 9) else 1)

    @property
    def upright_size(self) -> tuple[int, ...]:
        return self.size[:: -1 if self.orientation > 4 else 1]


def _upright(mask: Image.Image, frame: Geometry, stated: str) -> Image.Image:
    """A mask without an orientation of its own was drawn either on the stored pixels, or on the upright frame."""
    if frame.orientation > 1 and mask.getexif().get(ExifTags.Base.Orientation, 1) == 1:
        if stated == "auto" and frame.size == frame.upright_size:
            raise ValueError(
                "its image is turned or mirrored by its EXIF orientation, and it has none. Set MASKS.ORIENTATION to "
                "`stored` if it was drawn on the pixels as stored, or to `upright` if on the image as viewers show it"
            )
        if stated == "stored" or (stated == "auto" and mask.size == frame.size):
            mask.getexif()[ExifTags.Base.Orientation] = frame.orientation
    mask = ImageOps.exif_transpose(mask)
    if mask.size != frame.upright_size:
        width, height = frame.upright_size
        raise ValueError(f"its size is {mask.width}x{mask.height}, and that of its image {width}x{height}")
    return mask


def _as_values(colours: np.ndarray) -> np.ndarray:
    """A grey's level, or else `_COLOUR` and the colour."""
    red, green, blue = np.moveaxis(colours[..., :3].astype(np.int32), -1, 0)
    return np.where((red == green) & (green == blue), red, _COLOUR + (red << 16) + (green << 8) + blue)


def _distinct(values: np.ndarray) -> list[int]:
    flat = values.ravel()
    return np.unique(flat[np.r_[True, flat[1:] != flat[:-1]]]).tolist()  # masks are made of long runs


class Mask(NamedTuple):
    numbers: np.ndarray  # grey levels, colours, or a palette's indices
    palette: np.ndarray | None  # the value that each index is shown as

    @classmethod
    def read(cls, path: Path, frame: Geometry | None = None, orientation: str = "auto") -> "Mask":
        failure = explaining(f"Cannot use the mask {path}", OSError, ValueError, SyntaxError, advice=".")
        with failure, path.open("rb") as content, Image.open(content) as file:
            if file.format in ("JPEG", "MPO"):
                raise ValueError("it is a JPEG, whose compression changes the ids. Save masks as PNG")
            mask = _upright(file, frame, orientation) if frame else file
            numbers = np.asarray(mask.getchannel(0) if mask.mode in ("LA", "PA") else mask)
            if mask.mode == "F" and (numbers % 1).any():
                raise ValueError("it holds fractions. Save each pixel's class as a whole number")
            palette = np.reshape(mask.getpalette() or [], (-1, 3)) if mask.mode.startswith("P") else None
        if numbers.ndim == 3:
            return cls(_as_values(numbers), None)
        numbers = numbers.astype(np.uint8 if numbers.dtype.itemsize == 1 else np.int32, copy=False)
        return cls(numbers, None if palette is None else np.resize(_as_values(palette), 256))


# What the numbers mean


def _shown(value: int) -> str:
    return f"the colour #{value - _COLOUR:06x}" if value >= _COLOUR else f"the id {value}"


def _value(text: str) -> int:
    """From a number, or a colour as CSS writes it."""
    with explaining(f"'{text}' in MASKS is neither a number nor a colour", ValueError):
        return int(text) if re.fullmatch(r"-?\d+", text) else int(_as_values(np.array(ImageColor.getrgb(text))))


@dataclass(frozen=True)
class MaskKeys:
    """What the user has stated, in the `MASKS` keys."""

    values: Sequence[str] = ()
    ignore: Sequence[str] = ()
    reduce_labels: str = "auto"
    orientation: str = "auto"

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> "MaskKeys":
        return cls(**{key[6:].lower(): value for key, value in keys.items() if key.startswith("MASKS.")})


@dataclass
class Survey:
    """The values in all the masks of a run, each with a file that holds it."""

    plain: dict[int, Path] = field(default_factory=dict)  # in those without a palette
    indexed: dict[tuple[int, int], Path] = field(default_factory=dict)  # an index, and the value that it is shown as

    def add(self, path: Path, mask: Mask) -> None:
        for number in _distinct(mask.numbers):
            if mask.palette is None:
                self.plain.setdefault(number, path)
            else:
                self.indexed.setdefault((number, int(mask.palette[number])), path)

    def found(self, by_colour: bool) -> dict[int, Path]:
        return {pair[by_colour]: path for pair, path in self.indexed.items()} | self.plain

    def goes_by_colour(self, classes: int) -> bool:
        """Whether palettes' indices are arbitrary, as after a program has made the files smaller."""
        shown = {value for _, value in self.indexed}
        is_one_palette = len(self.indexed) == len(shown) == len({index for index, _ in self.indexed})
        are_ids = all(value < classes or value == IGNORED for value in shown)
        if are_ids and (classes == 2 or shown - {0, IGNORED}):
            return True
        if not is_one_palette and len(shown) > 1:
            raise UserError(
                f"The masks' palettes differ, so that an index is not one class in {next(iter(self.indexed.values()))} "
                "and the others. Give each class's colour in MASKS.VALUES."
            )
        return False


@dataclass(frozen=True)
class Meaning:
    """From a mask's numbers to classes. Pixels that do not count get `IGNORED`, or the class count if that is more."""

    values: tuple[int, ...]  # of each class
    by_colour: bool = False  # whether a palette's colours count, and not its indices
    orientation: str = "auto"

    def classes_of(self, mask: Mask) -> np.ndarray:
        is_small = mask.numbers.dtype == np.uint8
        present = np.arange(256) if is_small else np.array(_distinct(mask.numbers))
        values = mask.palette if self.by_colour and mask.palette is not None else present
        places, ignored = {value: place for place, value in enumerate(self.values)}, max(IGNORED, len(self.values))
        table = np.array([places.get(value, ignored) for value in values.tolist()], np.min_scalar_type(ignored))
        return table.take(mask.numbers if is_small else np.searchsorted(present, mask.numbers))


def _are_counted_from_one(found: Iterable[int], classes: int, keys: MaskKeys, models_say_so: bool) -> bool:
    if keys.reduce_labels != "auto" or not models_say_so:
        return keys.reduce_labels == "true"
    if IGNORED in found and classes not in found:
        raise UserError(
            f"The model's processor has do_reduce_labels, for masks that count from 1, but these hold {IGNORED}, as "
            "masks do that were reduced already. Set MASKS.REDUCE_LABELS to true or to false."
        )
    return True


def meaning_of(survey: Survey, classes: int, keys: MaskKeys, models_reduce_labels: bool) -> Meaning:
    """Refuses masks that could be read in two ways, and any value that is neither a class nor ignored."""
    values, ignored = [_value(text) for text in keys.values], {_value(text) for text in keys.ignore}
    if values and len(set(values)) != classes:
        raise UserError(f"MASKS.VALUES needs one different value for each of the {classes} classes, not {len(values)}.")
    by_colour = max(values) >= _COLOUR or survey.found(True).keys() <= {*values, *ignored} if values else None
    by_colour = survey.goes_by_colour(classes) if by_colour is None else by_colour
    found = survey.found(by_colour)
    white = [value for value in _WHITE if value in found and found.keys() <= {0, value} and value not in ignored]
    if not values and white and classes == 2:
        values = [0, *white]
    elif not values and white and 0 in found:
        raise UserError(
            f"The masks hold only 0 and {white[0]}, and the model has {classes} classes. If {white[0]} marks pixels "
            f"that do not count, set MASKS.IGNORE {white[0]}. If it is a class, give the values in MASKS.VALUES."
        )
    elif not values and _are_counted_from_one(found, classes, keys, models_reduce_labels):
        values, ignored = list(range(1, classes + 1)), {0, *(ignored or [IGNORED])}
    values, ignored = values or list(range(classes)), ignored or {IGNORED} - set(values or range(classes))
    if strange := found.keys() - {*values, *ignored}:
        raise UserError(
            f"The mask {found[max(strange)]} holds {_shown(max(strange))}, which is none of the {classes} classes. "
            "Give each class's id or colours in MASKS.VALUES, and those that do not count in MASKS.IGNORE. For masks "
            "that count from 1, with 0 for unlabelled pixels, set MASKS.REDUCE_LABELS true."
        )
    kept = tuple(-1 - place if value in ignored else value for place, value in enumerate(values))
    return Meaning(kept, by_colour, keys.orientation)
