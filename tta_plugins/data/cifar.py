"""CIFAR-10-C and CIFAR-100-C (Hendrycks and Dietterich, 2019), and the clean sets (Krizhevsky, 2009)."""

from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from tta_plugins.data.dataset import LISTED_CLASSES, CommonCorruptions, dataset_key
from tta_plugins.data.downloads import Remote, download_folder
from tta_plugins.data.images import ArrayImages, Images
from tta_plugins.errors import UserError, explaining
from tta_plugins.utils.robustbench import require_robustbench, robustbench

_PER_SEVERITY = 10_000
_TRAINING_SET = "the clean training set, for methods that take source images"


def _mapped(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """RobustBench's loader would serve a short file silently, with the wrong labels or severity."""
    if not path.is_file():
        raise UserError(f"{path} is missing. Add it, or remove the folder {path.parent} to download it again.")
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError, OSError) as error:
        raise UserError(f"{path} is truncated or is not a NumPy array. Unpack or download it again.") from error
    if array.shape != shape or array.dtype.kind not in "iu" or (len(shape) > 1 and array.dtype != np.uint8):
        raise UserError(f"{path} holds {array.dtype} of shape {array.shape}; the data set has bytes of shape {shape}.")
    return array


class Cifar(CommonCorruptions):
    images, side, standard_batch = _PER_SEVERITY, 32, 200
    archive: ClassVar[Remote]
    same_labels_throughout = True

    def looks_official(self, images: Images) -> bool:
        return tuple(images.labels[:5]) == self.first_labels

    def _refuse_misplaced(self) -> None:
        """Sooner than download 2.9 GB that are there already."""
        home = self.root / self.title
        if not (home / "labels.npy").exists():
            nearby = [self.root, *(path for pattern in ("*", "*/*") for path in self.root.glob(f"{pattern}/"))]
            for folder in nearby:
                if dataset_key(folder.resolve().name) == self.name and (folder / "labels.npy").exists():
                    raise UserError(
                        f"{self.title} is in {folder}. DATA_DIR is the folder above it: "
                        f"arrange the files as {home}/<corruption>.npy, or set DATA_DIR accordingly."
                    )

    def corrupted(self, name: str, severity: int) -> Images:
        require_robustbench()  # before a long download
        self._refuse_misplaced()
        folder = download_folder(self.archive, self.root / self.title, f"{self.title}.tar")
        labels = _mapped(folder / "labels.npy", (5 * _PER_SEVERITY,))[:_PER_SEVERITY]
        if labels.min() < 0 or labels.max() >= self.classes:
            raise UserError(f"{folder / 'labels.npy'} has labels outside 0 to {self.classes - 1}.")
        pixels = _mapped(folder / f"{name}.npy", (5 * _PER_SEVERITY, 32, 32, 3))
        rows = slice((severity - 1) * _PER_SEVERITY, severity * _PER_SEVERITY)
        return ArrayImages(pixels[rows], labels, partial(self._load, name, severity))

    def _load(self, name: str, severity: int, count: int) -> np.ndarray:
        loader = getattr(robustbench("data"), f"load_{self.family}c")
        floats, _ = loader(count, severity, str(self.root), False, [name])
        return floats.mul_(255).round_().byte().permute(0, 2, 3, 1).numpy()

    def _split(self, train: bool) -> Images:
        from torchvision import datasets

        kind = getattr(datasets, self.family.upper())
        download_folder(Remote(kind.url, f"md5:{kind.tgz_md5}"), self.root / kind.base_folder, kind.filename)
        with explaining(f"{self.root / kind.base_folder} is damaged", RuntimeError, advice=" Remove it."):
            split = kind(self.root, train=train)
        return ArrayImages(split.data, split.targets)

    def clean(self) -> Images:
        return self.class_folders(self.clean_dir) if self.clean_dir else self._split(train=False)

    def source(self) -> Images:
        return self.class_folders(self.clean_dir) if self.clean_dir else self._split(train=True)


class Cifar10C(Cifar):
    name, title, family = "cifar10c", "CIFAR-10-C", "cifar10"
    classes, class_names = 10, LISTED_CLASSES[family]
    archive = Remote("https://zenodo.org/records/2535967/files/CIFAR-10-C.tar", "md5:56bf5dcef84df0e2308c6dcbcbbd8499")
    downloads = (f"{title}, from {archive.url}", _TRAINING_SET)
    first_labels = (3, 8, 8, 0, 6)


class Cifar100C(Cifar):
    name, title, family = "cifar100c", "CIFAR-100-C", "cifar100"
    classes, class_names = 100, LISTED_CLASSES[family]
    archive = Remote("https://zenodo.org/records/3555552/files/CIFAR-100-C.tar", "md5:11f0ed0f1191edbf9fa23466ae6021d3")
    downloads = (f"{title}, from {archive.url}", _TRAINING_SET)
    first_labels = (49, 33, 72, 51, 71)
