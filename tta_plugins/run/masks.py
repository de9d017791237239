"""A segmenter's answers as pictures."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image
from torch import Tensor

from tta_plugins.core import losses
from tta_plugins.data.images import FileImages, Images
from tta_plugins.run.scoring import at_size
from tta_plugins.utils.files import replacing

_PALETTE = np.resize(colormaps["tab20"](np.r_[0:20:2, 1:20:2], bytes=True)[:, :3], 255 * 3).tobytes() + bytes(3)
_EXAMPLE_WIDTH = 320


def _picture(classes: np.ndarray) -> Image.Image:
    """Its pixels are the classes' numbers, and its palette shows them in colour."""
    picture = Image.fromarray(classes.astype(np.uint8 if classes.max() < 256 else np.uint16))
    if picture.mode == "L":
        picture.putpalette(_PALETTE)
    return picture


def _answer(maps: Tensor, combine: str, size: tuple[int, ...]) -> Image.Image:
    return _picture(losses.combine(at_size(maps, size), combine).argmax(1).view(size).cpu().numpy())


def _save(picture: Image.Image, path: Path) -> None:
    with replacing(path) as scratch:
        picture.save(scratch, "PNG")


def write_mask(folder: Path, images: Images, index: int, maps: Tensor, combine: str) -> None:
    """At the size of the image's file. `maps` is (members, classes, height, width)."""
    is_file = isinstance(images, FileImages)
    name = Path(images.names[index]).with_suffix(".png") if isinstance(images, FileImages) else f"{index}.png"
    _save(_answer(maps, combine, (images.uncropped(0) if is_file else images)[index].shape[:2]), folder / name)


def write_example(path: Path, images: Images, index: int, both: list[Tensor], combine: str) -> None:
    """Side by side: the image, its mask or black, and `both` answers: the unadapted and the adapted."""
    image, mask = Image.fromarray(images[index]), images.mask(index, both[0].shape[1])
    size = _EXAMPLE_WIDTH, max(1, _EXAMPLE_WIDTH * image.height // image.width)
    answers = [_answer(maps, combine, tuple(maps.shape[2:])) for maps in both]
    panels = [image, Image.new("L", size) if mask is None else _picture(mask), *answers]
    strip = np.hstack([np.asarray(each.convert("RGB").resize(size, Image.Resampling.NEAREST)) for each in panels])
    _save(Image.fromarray(strip), path)
