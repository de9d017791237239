"""Masks as pictures: on their own, over their frame, and with titles and a legend."""

import colorsys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, font_manager
from PIL import Image, ImageDraw, ImageFont

from tta_plugins.utils.files import replacing

_STRONG_FIRST = colormaps["tab20"](np.r_[0:20:2, 1:20:2], bytes=True)[:, :3]
_FURTHER = [colorsys.hsv_to_rgb(0.618034 * n % 1, 0.5 + n % 2 / 2, 255 - 60 * (n % 3)) for n in range(235)]
_COLOURS = np.vstack([_STRONG_FIRST, _FURTHER, (0, 0, 0)]).astype(np.uint8)  # ignored pixels, at 255, are black
_LEAST_WIDTH = 320


def as_mask(classes: np.ndarray) -> Image.Image:
    """Its pixels are the classes' numbers, and its palette shows them in colour."""
    picture = Image.fromarray(classes.astype(np.uint8 if classes.max() < 256 else np.uint16))
    if picture.mode == "L":
        picture.putpalette(_COLOURS.tobytes())
    return picture


def overlay(frame: Image.Image, classes: np.ndarray) -> Image.Image:
    coloured = as_mask(classes.astype(np.uint8)).resize(frame.size, Image.Resampling.NEAREST).convert("RGB")
    return Image.blend(frame, coloured, 0.5)


def _font(size: int) -> Any:
    return ImageFont.truetype(font_manager.findfont("DejaVu Sans"), size)


def with_legend(picture: Image.Image, names: Sequence[str], shown: Iterable[int]) -> Image.Image:
    """Below the picture, which is enlarged if it is too narrow to hold one."""
    factor = -(-_LEAST_WIDTH // picture.width)
    picture = picture.resize((factor * picture.width, factor * picture.height), Image.Resampling.NEAREST)
    size = max(12, picture.width // 70)
    places: dict[int, tuple[int, int]] = {}
    font, left, top = _font(size), size // 2, picture.height + size // 2
    labels = {number: " ".join(names[number].split()) for number in shown if number < len(names)}
    for number, label in labels.items():
        length = int(font.getlength(label)) + 3 * size
        if left + length > picture.width and places:
            left, top = size // 2, top + size * 3 // 2
        places[number], left = (left, top), left + length
    whole = Image.new("RGB", (picture.width, top + size * 3 // 2), "white")
    whole.paste(picture)
    draw = ImageDraw.Draw(whole)
    for number, (left, top) in places.items():
        draw.rectangle((left, top, left + size, top + size), tuple(_COLOURS[number % 256].tolist()))
        draw.text((left + size * 4 // 3, top), labels[number], "black", font)
    return whole


def side_by_side(panels: Mapping[str, Image.Image]) -> Image.Image:
    """Pictures of one size, each under its title."""
    (width, height), size, gap = next(iter(panels.values())).size, 16, 4
    strip = Image.new("RGB", (len(panels) * (width + gap) - gap, height + 2 * size), "white")
    for place, (title, panel) in enumerate(panels.items()):
        strip.paste(panel, (left := place * (width + gap), 2 * size))
        ImageDraw.Draw(strip).text((left + width / 2, size), title, "black", _font(size), anchor="mm")
    return strip


def save(picture: Image.Image, path: Path) -> None:
    with replacing(path) as scratch:
        picture.save(scratch, Image.registered_extensions()[path.suffix], quality=90)
