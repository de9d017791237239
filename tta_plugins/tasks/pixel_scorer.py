"""Scoring a segmenter by confusion matrices, and showing its answers as pictures."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from tta_plugins.core import losses
from tta_plugins.data.batches import Samples
from tta_plugins.data.images import FileImages, Images
from tta_plugins.metrics.scores import Columns
from tta_plugins.names import EXAMPLES, RULES, UNLABELLED
from tta_plugins.tasks.segmentation import Segmentation, confusion_matrix, miou
from tta_plugins.tasks.task import Scorer, Scoring
from tta_plugins.utils.files import replacing

_COLOURS = colormaps["tab20"](np.r_[0:20:2, 1:20:2], bytes=True)[:, :3]  # the strong ones first
_PALETTE = np.resize(_COLOURS, 255 * 3).tobytes() + bytes(3)  # ignored pixels are black
_EXAMPLE_WIDTH = 320


def _by_frame(logits: Tensor, images: Tensor) -> tuple[Tensor, ...]:
    """For each frame, its maps: (members, classes, height, width)."""
    return Segmentation().as_outputs(logits, images).unbind(1)


def _rows_at_size(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """A mask is never scaled, so the maps are."""
    scaled = maps if maps.shape[2:] == size else F.interpolate(maps, size, mode="bilinear")
    return scaled.flatten(2).transpose(1, 2)


class PixelScorer(Scorer):
    """Keeps a confusion matrix per domain: for each rule, then for each member."""

    def __init__(self, samples: Samples, scoring: Scoring) -> None:
        super().__init__(samples, scoring)
        shape = (len(samples.sources), len(RULES) + scoring.members, scoring.classes, scoring.classes)
        self.matrices = np.zeros(shape, np.int64)

    def add(self, logits: Tensor, images: Tensor) -> None:
        for maps in _by_frame(logits, images):
            domain, index = self.samples.domains[self.done], self.samples.indices[self.done]
            self.done += 1
            mask = self.samples.sources[domain].mask(index, self.scoring.classes)
            if mask is not None:
                self._count(self.matrices[domain], maps, mask)

    def _count(self, matrices: np.ndarray, maps: Tensor, mask: np.ndarray) -> None:
        def matrix_of(scores: Tensor) -> np.ndarray:
            return confusion_matrix(mask.ravel(), scores.argmax(1).cpu().numpy(), self.scoring.classes)

        rows = _rows_at_size(maps, mask.shape)
        if len(rows) == 1:  # every rule gives the one member's answer
            matrices += matrix_of(rows[0])
        else:
            combined = [losses.combine(rows, rule) for rule in RULES]
            matrices += np.stack([matrix_of(scores) for scores in (*combined, *rows)])

    def extend(self, part: Columns) -> None:
        self.done += len(part["label"])
        self.matrices = self.matrices + part["confusion"]

    def running(self) -> dict[str, float]:
        total = self.matrices[:, RULES.index(self.scoring.combine)].sum(0)
        return {"mIoU": float(miou(total))} if total.any() else {}

    def columns(self) -> Columns:
        of_domains = np.array([source.stored_labels[0] for source in self.samples.sources])
        return {"label": of_domains[self.samples.domains[: self.done]], "confusion": self.matrices}

    def write_pictures(
        self, folder: Path, titles: Sequence[str], logits: Tensor, images: Tensor, unadapted: Callable[[Tensor], Tensor]
    ) -> None:
        """Masks for the frames that have none, and each domain's last frame as an example."""
        frames = zip(_by_frame(logits, images), images.split(1), strict=True)
        for place, (maps, image) in enumerate(frames, self.done):
            domain, index = self.samples.domains[place], self.samples.indices[place]
            source = self.samples.sources[domain]
            if source.stored_labels[index] == UNLABELLED:
                _write_mask(folder / "masks" / titles[domain], source, index, maps, self.scoring.combine)
            if domain not in self.samples.domains[place + 1 :]:
                both = [*_by_frame(unadapted(image), image), maps]
                _write_example(folder / EXAMPLES / f"{titles[domain]}.png", source, index, both, self.scoring.combine)


def _picture(classes: np.ndarray) -> Image.Image:
    """Its pixels are the classes' numbers, and its palette shows them in colour."""
    picture = Image.fromarray(classes.astype(np.uint8 if classes.max() < 256 else np.uint16))
    if picture.mode == "L":
        picture.putpalette(_PALETTE)
    return picture


def _answer(maps: Tensor, combine: str, size: tuple[int, ...]) -> Image.Image:
    classes = losses.combine(_rows_at_size(maps, size), combine).argmax(1)
    return _picture(classes.view(size).cpu().numpy())


def _save(picture: Image.Image, path: Path) -> None:
    with replacing(path) as scratch:
        picture.save(scratch, "PNG")


def _write_mask(folder: Path, images: Images, index: int, maps: Tensor, combine: str) -> None:
    """At the size of the image's file."""
    name = Path(images.names[index] if isinstance(images, FileImages) else str(index)).with_suffix(".png")
    size = images.uncropped(0)[index].shape[:2]
    _save(_answer(maps, combine, size), folder / name)


def _write_example(path: Path, images: Images, index: int, both: list[Tensor], combine: str) -> None:
    """Side by side: the image, its mask or black, and `both` answers: the unadapted and the adapted."""
    image, mask = Image.fromarray(images[index]), images.mask(index, both[0].shape[1])
    size = _EXAMPLE_WIDTH, max(1, _EXAMPLE_WIDTH * image.height // image.width)
    answers = [_answer(maps, combine, tuple(maps.shape[2:])) for maps in both]
    panels = [image, Image.new("L", size) if mask is None else _picture(mask), *answers]
    strip = np.hstack([np.asarray(each.convert("RGB").resize(size, Image.Resampling.NEAREST)) for each in panels])
    _save(Image.fromarray(strip), path)
