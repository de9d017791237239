"""What the runner needs of a data set."""

from abc import ABC, abstractmethod
from functools import partial
from pathlib import Path

from yacs.config import CfgNode

from tta_plugins.catalogue import CLEAN, DATASETS
from tta_plugins.data.images import FileImages, Images, fit_photo, list_by_class, subfolders
from tta_plugins.errors import UserError
from tta_plugins.files import user_path


class Dataset(ABC):
    def __init__(self, cfg: CfgNode) -> None:
        self.facts = DATASETS[cfg.CORRUPTION.DATASET]
        self.root = user_path(cfg.DATA_DIR)
        self.clean_dir: Path | None = user_path(cfg.CLEAN_DIR) if cfg.CLEAN_DIR else None
        self.classes = self.facts.classes
        self.size = (self.facts.side, self.facts.side)
        self._opened: dict[tuple[str, int], Images] = {}

    def domain(self, name: str, severity: int) -> Images:
        """Downloads and checks the files, and reads no more than their headers."""
        if (name, severity) not in self._opened:
            self._opened[name, severity] = self.clean() if name == CLEAN else self.corrupted(name, severity)
        return self._opened[name, severity]

    @property
    def official(self) -> bool:
        """Whether every domain opened looks like the published one. Results on anything else are marked."""
        return all(map(self.looks_official, self._opened.values()))

    def looks_official(self, images: Images) -> bool:
        return False

    @abstractmethod
    def corrupted(self, name: str, severity: int) -> Images: ...

    @abstractmethod
    def clean(self) -> Images: ...

    def source(self) -> Images:
        """Clean images for a method that asks for some; it gets the last ones."""
        return self.domain(CLEAN, 0)

    def class_folders(self, folder: Path) -> Images:
        """`CLEAN_DIR`, with the classes in alphabetical order."""
        names = subfolders(folder)
        if len(names) != self.classes:
            raise UserError(f"CLEAN_DIR {folder} has {len(names)} class folders, not {self.classes}.")
        numbers = {name: number for number, name in enumerate(names)}
        return FileImages(folder, *list_by_class(folder, numbers), partial(fit_photo, self.size))
