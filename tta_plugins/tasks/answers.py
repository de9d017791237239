"""What `predict` writes: a line for each image's class, or each frame's mask and overlay."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from tta_plugins.tasks import pictures
from tta_plugins.tasks.enlarging import enlarged_answers
from tta_plugins.utils.files import path_cell, safe_name

MASKS, OVERLAYS, TABLE = "masks", "overlays", "predictions.csv"


class Destination(NamedTuple):
    folder: Path  # for any files beside the table
    class_names: list[str]


class Answered(NamedTuple):
    """One image, or one frame of a file."""

    file: str
    frame: int | None
    stem: str  # of its own output files
    picture: Image.Image  # upright, and at the file's size
    adapted: Tensor  # logits: (classes, ...), or of a multi-label model (2, labels, ...)
    unadapted: Tensor


class Answers(ABC):
    """Collects the table's lines, each of which begins with the file and ends with the frame's number in it."""

    columns: tuple[str, ...]

    def __init__(self, destination: Destination, by_label: bool) -> None:
        self.folder, self.class_names = destination
        self.by_label = by_label  # whether each image has a line for each output of a multi-label model
        self._lines: dict[tuple[str, int | None], list[list[Any]]] = {}

    @abstractmethod
    def cells(self, answered: Answered, label: int | None) -> list[Any]: ...

    def add(self, answered: Answered) -> None:
        if not self.by_label:
            lines = [self.cells(answered, None)]
        else:
            pairs = enumerate(zip(answered.adapted.unbind(1), answered.unadapted.unbind(1), strict=True))
            lines = [self.cells(answered._replace(adapted=a, unadapted=b), label) for label, (a, b) in pairs]
        self._lines[answered.file, answered.frame] = lines

    def __len__(self) -> int:
        return len(self._lines)

    def table(self) -> list[list[Any]]:
        """In the order of the names."""
        places = sorted(self._lines, key=lambda place: (place[0], place[1] or 0))
        lines = [[path_cell(file), *cells, frame] for file, frame in places for cells in self._lines[file, frame]]
        return [["image", *self.columns, "frame"], *lines]


class Classes(Answers):
    columns = ("prediction", "class", "confidence", "unadapted_prediction", "unadapted_class", "unadapted_confidence")

    def cells(self, answered: Answered, label: int | None) -> list[Any]:
        cells = []
        for logits in (answered.adapted, answered.unadapted):
            confidence, predicted = logits.cpu().softmax(0).max(0)
            cells += [int(predicted), self.class_names[predicted if label is None else label], f"{confidence:.4f}"]
        return cells


class Masks(Answers):
    columns = ("mask", "overlay", "changed_percent")

    def cells(self, answered: Answered, label: int | None) -> list[Any]:
        size = answered.picture.height, answered.picture.width
        adapted, unadapted = (enlarged_answers(maps[None], size)[0] for maps in (answered.adapted, answered.unadapted))
        names, stem = self.class_names, answered.stem
        if label is not None:
            names, stem = [f"no {names[label]}", names[label]], f"{label}_{safe_name(names[label])}/{stem}"
        mask, overlay = f"{MASKS}/{stem}.png", f"{OVERLAYS}/{stem}.jpg"
        pictures.save(pictures.as_mask(adapted), self.folder / mask)
        shown = pictures.with_legend(pictures.overlay(answered.picture, adapted), names, np.unique(adapted))
        pictures.save(shown, self.folder / overlay)
        return [mask, overlay, f"{100 * np.mean(adapted != unadapted):.2f}"]
