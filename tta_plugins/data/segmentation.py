"""Images with masks: ACDC (Sakaridis et al., 2021), Cityscapes (Cordts et al., 2016), and a user's own."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tta_plugins.data.corrupt import require_whole
from tta_plugins.data.dataset import LISTED_CLASSES, Dataset, Request
from tta_plugins.data.images import FileImages, Images, shrunk, upright
from tta_plugins.data.listing import list_unlabelled, subfolders
from tta_plugins.data.masks import Geometry, Mask, Meaning, Survey, masks_of, meaning_of
from tta_plugins.errors import UserError, choose
from tta_plugins.names import UNLABELLED
from tta_plugins.utils.files import fingerprint

# Cityscapes' ids of its 19 classes.
_EVALUATED = (7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33)


class MaskedImages(FileImages):
    """`fit` may scale an image down. Its mask never is."""

    def __init__(self, root: Path, names: Sequence[str], masks: Sequence[Path], fit: Any) -> None:
        """`masks` has one file for each image, or none at all."""
        if not names:
            raise UserError(f"There are no images in {root}.")
        super().__init__(root, names, np.full(len(names), UNLABELLED), fit=fit)
        self.masks = masks
        self.meaning: Meaning | None = None  # by default, the numbers are the classes
        self.geometries: dict[int, Geometry] = {}  # of a user's frames. To find one, a PNG is decoded whole
        self.marks: list[Any] = []  # of what decides the scores beside the files

    @property
    def stored_labels(self) -> np.ndarray:
        return np.zeros_like(self.labels) if self.masks else self.labels

    def mask(self, index: int, classes: int) -> np.ndarray | None:
        if not self.masks:
            return None
        meaning = self.meaning or Meaning(tuple(range(classes)))
        return meaning.classes_of(Mask.read(self.masks[index], self.geometries.get(index), meaning.orientation))

    def content_hash(self, rows: range) -> str:
        masks = [fingerprint(path.read_bytes()) for path in self.masks[rows.start : rows.stop] if path.is_file()]
        return fingerprint(super().content_hash(rows), masks, *self.marks)


class SegmentationFolder(Dataset):
    """`DATA_DIR/<domain>/images/`, and beside it `masks/` if there are any."""

    name, title = "segmentation_folder", "Segmentation folder"
    task = "segmentation"
    is_users = has_users_masks = True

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
        masks, fit = masks_of(folder, found.names), partial(upright, self.request.side)
        images = MaskedImages(folder / "images", found.names, masks, fit)
        images.passed_over = found.passed_over
        return images

    def settle_masks(self, used: Mapping[MaskedImages, np.ndarray], classes: int, reduce_labels: bool) -> list[str]:
        """From all domains together, as one of them may lack a class."""
        survey, keys, masked = Survey(), self.request.masks, [images for images in used if images.masks]
        for images in masked:
            for index in used[images].tolist():
                images.geometries[index] = geometry = Geometry.of(images.root / images.names[index])
                survey.add(images.masks[index], Mask.read(images.masks[index], geometry, keys.orientation))
        if not masked:
            return []
        meaning = meaning_of(survey, classes, keys, reduce_labels)
        is_plain = meaning.values == tuple(range(classes)) and survey.found(meaning.by_colour) == survey.found(False)
        for images in masked:
            images.meaning, images.marks = meaning, [] if is_plain else [meaning.values, meaning.by_colour]
        are_ids = meaning.values == tuple(range(classes)) or bool(keys.values or keys.ignore)
        return (
            [] if are_ids else [f"In the masks, the first two classes are {meaning.values[0]} and {meaning.values[1]}."]
        )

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

    def settle_masks(self, used: Mapping[MaskedImages, np.ndarray], classes: int, reduce_labels: bool) -> list[str]:
        """Their meaning is published, so it is enough that they are there."""
        paths = [images.masks[index] for images, indices in used.items() if images.masks for index in indices]
        if missing := [path for path in paths if not path.is_file()]:
            raise UserError(f"{len(missing)} masks are missing, such as {missing[0]}.")
        return []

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
    shrinks_to = 540

    def corrupted(self, name: str, severity: int) -> Images:
        files = self.listed(f"rgb_anon/{name}/train", "_rgb_anon.png", f"gt/{name}/train", "_gt_labelTrainIds.png")
        # At half size, a box filter is the bilinear one without antialiasing that CoTTA's code has.
        images = MaskedImages(*files, fit=partial(shrunk, self.shrinks_to, resample=Image.Resampling.BOX))
        images.marks = ["halved by a box filter"]
        return images


class Cityscapes(StreetScenes):
    name, title, site = "cityscapes", "Cityscapes", "https://www.cityscapes-dataset.com"
    corruptions, images = ("val",), 500

    def corrupted(self, name: str, severity: int) -> Images:
        files = self.listed(f"leftImg8bit/{name}", "_leftImg8bit.png", f"gtFine/{name}", "_gtFine_labelIds.png")
        images = MaskedImages(*files, fit=None)
        images.meaning = Meaning(_EVALUATED)
        return images

    def source(self) -> Images:
        return self.corrupted("train", 0)
