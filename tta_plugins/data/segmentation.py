"""Images with masks: ACDC (Sakaridis et al., 2021), Cityscapes (Cordts et al., 2016), and a user's own."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tta_plugins.data.corrupt import require_whole
from tta_plugins.data.dataset import LISTED_CLASSES, Dataset, Request
from tta_plugins.data.images import FileImages, Images, upright
from tta_plugins.data.listing import list_unlabelled, subfolders
from tta_plugins.errors import UserError, choose, explaining
from tta_plugins.names import IGNORED, UNLABELLED
from tta_plugins.utils.files import fingerprint

# Cityscapes' ids of its 19 classes.
_EVALUATED = (7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33)


class MaskedImages(FileImages):
    """An image may be scaled down to a shorter side of `most` pixels. Its mask never is."""

    def __init__(
        self, root: Path, names: Sequence[str], masks: Sequence[Path], most: int, ids: Sequence[int] = ()
    ) -> None:
        """`masks` has one file for each image, or none at all. `ids` are the classes' values there, if not 0 and up."""
        if not names:
            raise UserError(f"There are no images in {root}.")
        super().__init__(root, names, np.full(len(names), UNLABELLED), fit=partial(upright, most))
        self.masks, self.ids = masks, ids

    @property
    def stored_labels(self) -> np.ndarray:
        return np.zeros_like(self.labels) if self.masks else self.labels

    def _read_mask(self, index: int) -> np.ndarray:
        with Image.open(self.masks[index]) as file, Image.open(self.root / self.names[index]) as image:
            is_turned = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            size, mask = image.size[:: -1 if is_turned else 1], ImageOps.exif_transpose(file)
            if file.format == "JPEG":
                raise ValueError("it is a JPEG, whose compression changes the ids. Save masks as PNG")
        if mask.size != size:
            raise ValueError(f"its size is {mask.width}x{mask.height}, and that of its image {size[0]}x{size[1]}")
        values = np.atleast_3d(np.asarray(mask))[..., : 1 if mask.mode == "LA" else 3]
        if (values != values[..., :1]).any() or mask.mode == "F":
            raise ValueError("it holds colours. Save each pixel's class as a grey level, or as a palette's index")
        return values[..., 0].astype(np.int64)

    def mask(self, index: int, classes: int) -> np.ndarray | None:
        if not self.masks:
            return None
        with explaining(f"Cannot use the mask {self.masks[index]}", OSError, ValueError, SyntaxError, advice="."):
            values = self._read_mask(index)
        if self.ids:
            return np.select([values == each for each in self.ids], list(range(len(self.ids))), IGNORED)
        if (beyond := values[(values != IGNORED) & ((values < 0) | (values >= classes))]).size:
            raise UserError(
                f"The mask {self.masks[index]} holds the id {beyond.max()}, and the classes go from 0 to "
                f"{classes - 1}. {IGNORED} marks pixels that do not count."
            )
        return values

    def content_hash(self, rows: range) -> str:
        masks = [fingerprint(path.read_bytes()) for path in self.masks[rows.start : rows.stop] if path.is_file()]
        return fingerprint(super().content_hash(rows), masks)


def masks_of(folder: Path, names: Sequence[str]) -> list[Path]:
    """Those in `folder/masks` of the images in `folder/images`, by their names without the suffix."""
    if not (home := folder / "masks").is_dir():
        return []
    by_stem = {Path(name).with_suffix(""): home / name for name in list_unlabelled(home, any_depth=True).names}
    if lacking := [name for name in names if Path(name).with_suffix("") not in by_stem]:
        raise UserError(f"{len(lacking)} image(s) have no mask in {home}, such as {folder / 'images' / lacking[0]}.")
    return [by_stem[Path(name).with_suffix("")] for name in names]


class SegmentationFolder(Dataset):
    """`DATA_DIR/<domain>/images/`, and beside it `masks/` if there are any."""

    name, title = "segmentation_folder", "Segmentation folder"
    task = "segmentation"
    is_users = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.class_names, self.classes = list(request.class_names), len(request.class_names)

    @classmethod
    def domain_names(cls, request: Request) -> list[str]:
        if not (present := [name for name in subfolders(request.root) if (request.root / name / "images").is_dir()]):
            raise UserError(f"{request.root} has no domains. Lay it out as <domain>/images/ and <domain>/masks/.")
        return [name if name in present else choose("domain", name, present) for name in request.domains] or present

    def _open(self, folder: Path) -> Images:
        found = list_unlabelled(folder / "images", any_depth=True)
        require_whole(folder, len(found.names))
        images = MaskedImages(folder / "images", found.names, masks_of(folder, found.names), self.request.side)
        images.passed_over = found.passed_over
        return images

    def corrupted(self, name: str, severity: int) -> Images:
        return self._open(self.root / name)

    def clean(self) -> Images:
        if not (folder := self.clean_dir or self.root / "clean").joinpath("images").is_dir():
            raise UserError(f"This needs clean images, and there is no folder {folder / 'images'}. Set CLEAN_DIR.")
        return self._open(folder)


class StreetScenes(Dataset):
    """Neither can be downloaded without an account."""

    task = "segmentation"
    published = True
    classes, standard_batch = len(_EVALUATED), 1
    class_names = LISTED_CLASSES["cityscapes"]
    site: str

    def looks_official(self, images: Images) -> bool:
        return len(images) == self.images

    def listed(self, images: str, suffix: str, masks: str, mask_suffix: str) -> tuple[Path, list[str], list[Path]]:
        """The files of the two folders, whose names differ by their suffixes."""
        home, gt = self.root / self.title / images, self.root / self.title / masks
        if not home.is_dir():
            raise UserError(f"There is no folder {home}. Get {self.title} from {self.site}, and unpack it there.")
        names = [name for name in list_unlabelled(home, any_depth=True).names if name.endswith(suffix)]
        return home, names, [gt / (name.removesuffix(suffix) + mask_suffix) for name in names if gt.is_dir()]


class ACDC(StreetScenes):
    """CoTTA's stream: the training split of each condition, at half its size."""

    name, title, site = "acdc", "ACDC", "https://acdc.vision.ee.ethz.ch"
    corruptions, images, standard_rounds = ("fog", "night", "rain", "snow"), 400, 10

    def corrupted(self, name: str, severity: int) -> Images:
        files = self.listed(f"rgb_anon/{name}/train", "_rgb_anon.png", f"gt/{name}/train", "_gt_labelTrainIds.png")
        return MaskedImages(*files, most=540)


class Cityscapes(StreetScenes):
    name, title, site = "cityscapes", "Cityscapes", "https://www.cityscapes-dataset.com"
    corruptions, images = ("val",), 500

    def corrupted(self, name: str, severity: int) -> Images:
        files = self.listed(f"leftImg8bit/{name}", "_leftImg8bit.png", f"gtFine/{name}", "_gtFine_labelIds.png")
        return MaskedImages(*files, most=0, ids=_EVALUATED)

    def source(self) -> Images:
        return self.corrupted("train", 0)
