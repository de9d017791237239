"""A user's own images: `DATA_DIR/<domain>/<class>/<image>`, or `DATA_DIR/<domain>/<image>` without labels."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

from PIL import ImageOps

from tta_plugins.data.corrupt import require_whole
from tta_plugins.data.dataset import Dataset, Request
from tta_plugins.data.images import FileImages, Images, fit_photo
from tta_plugins.data.listing import Listing, class_folders, list_domain, subfolders, without_letter
from tta_plugins.errors import UserError, choose, unknown


class Folder(Dataset):
    name, title, is_users = "folder", "Image folder", True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        # From every domain, run or not, so that a class missing from one cannot shift its labels.
        found = sorted({name for domain in subfolders(self.root) for name in class_folders(self.root / domain)})
        self.class_names = [without_letter(name, found) for name in request.class_names] or found
        if len(set(self.class_names)) < len(self.class_names):
            raise UserError("CORRUPTION.CLASSES names a class twice.")
        self.classes = len(self.class_names)
        side = request.side
        self.size = (side, side) if side else self._commonest_size(self.root / self.domain_names(request)[0])

    @classmethod
    def domain_names(cls, request: Request) -> list[str]:
        present = subfolders(request.root)
        if not present:
            raise UserError(
                f"{request.root} has no domain folders. Lay it out as <domain>/<class>/<image>, or <domain>/<image>. "
                "For a flat folder, there is the command `predict`."
            )
        return [name if name in present else choose("domain", name, present) for name in request.domains] or present

    @cached_property
    def wider_class_names(self) -> Sequence[str]:  # type: ignore[override]
        if self.request.class_names or not all(re.fullmatch(r"n\d{8}", name) for name in self.class_names):
            return []
        from timm.data import ImageNetInfo

        wordnet_ids = ImageNetInfo().label_names()
        return wordnet_ids if set(self.class_names) < set(wordnet_ids) else []

    @property
    def passed_over(self) -> list[Path] | None:
        return [*(super().passed_over or []), *sorted(path for path in self.root.iterdir() if not path.is_dir())]

    def _list(self, folder: Path) -> Listing:
        for name in class_folders(folder):
            if name not in self.class_names:
                raise unknown(f"class in {folder} (CORRUPTION.CLASSES):", name, self.class_names)
        found = list_domain(folder, self.class_names)
        require_whole(folder, len(found.names))
        return found

    def _commonest_size(self, folder: Path) -> tuple[int, int]:
        images = FileImages(folder, *self._list(folder), ImageOps.exif_transpose)
        shapes = Counter(images[index].shape for index in range(min(len(images), 50)))
        height, width, _ = shapes.most_common(1)[0][0]
        return width, height

    def _open(self, folder: Path) -> Images:
        fit = partial(fit_photo, self.size, resize_crop=self.request.resize_crop)
        return FileImages(folder, *self._list(folder), fit)

    def corrupted(self, name: str, severity: int) -> Images:
        return self._open(self.root / name)

    def clean(self) -> Images:
        folder = self.clean_dir or self.root / "clean"
        if not folder.is_dir():
            raise UserError(f"This needs clean images, and there is no folder {folder}. Name one in CLEAN_DIR.")
        return self._open(folder)
