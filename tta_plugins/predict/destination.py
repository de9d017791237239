"""Where `predict` writes. It is checked before the work, and nothing there changes until all answers are ready."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tta_plugins.errors import UserError, explaining
from tta_plugins.tasks.answers import MASKS, OVERLAYS, TABLE
from tta_plugins.tasks.task import Task


def _is_same(first: Path, second: Path) -> bool:
    return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()


def _require_writable(path: Path) -> None:
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    with explaining(f"Cannot write {path}", OSError), tempfile.TemporaryFile(dir=nearest):
        pass


@dataclass(frozen=True)
class Targets:
    out: Path  # a CSV, or a folder
    export: Path | None
    overwrite: bool

    @property
    def is_folder(self) -> bool:
        return self.out.suffix.lower() != ".csv"

    @property
    def table(self) -> Path:
        return self.out / TABLE if self.is_folder else self.out

    def require_usable(self, images: Path, inputs: Sequence[Path]) -> None:
        """`inputs` are the other files that the command reads. Not even --overwrite replaces those."""
        if self.export and _is_same(self.export, self.table):
            raise UserError("--export and --out name the same file.")
        if self.is_folder and images.is_dir() and self.out.resolve().is_relative_to(images.resolve()):
            raise UserError(f"--out {self.out} is inside {images}, where its pictures would be taken for images.")
        folders = [self.out / MASKS, self.out / OVERLAYS] * self.is_folder
        for path in (self.table, *filter(None, [self.export])):
            if path.is_dir():
                raise UserError(f"{path} is a folder, and a file is to be written there. Choose another name.")
            _require_writable(path)
        for path in (self.table, *filter(None, [self.export]), *folders):
            if any(_is_same(path, each) or each.resolve().is_relative_to(path.resolve()) for each in (images, *inputs)):
                raise UserError(f"{path} exists, and is an input of this command. Choose another --out or --export.")
            if os.path.lexists(path) and not self.overwrite:
                raise UserError(f"{path} exists already. Choose another --out or --export, or add --overwrite.")

    def require_suits(self, task: Task) -> None:
        if task.writes_folder and not self.is_folder:
            raise UserError(f"The model is {task.model_noun}, whose answers are pictures. Give --out a folder.")
        if self.is_folder and not task.writes_folder and self.out.suffix and not self.out.is_dir():
            raise UserError(f"The model is {task.model_noun}. Give --out a .csv file, or a folder to put one in.")

    @contextmanager
    def pictures(self) -> Iterator[Path]:
        """Yield a scratch folder, whose files move into `out` if the block succeeds."""
        nearest = next(folder for folder in self.table.absolute().parents if folder.exists())
        with tempfile.TemporaryDirectory(prefix=".predict", dir=nearest) as scratch:
            yield Path(scratch)
            for path in [path for path in Path(scratch).rglob("*") if path.is_file()]:
                target = self.out / path.relative_to(scratch)
                target.parent.mkdir(parents=True, exist_ok=True)
                path.replace(target)
