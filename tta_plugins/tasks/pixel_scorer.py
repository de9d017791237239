"""Scoring a segmenter by confusion matrices, and showing its answers as pictures."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from tta_plugins.data.batches import Samples
from tta_plugins.data.images import FileImages, Images
from tta_plugins.metrics.scores import Columns
from tta_plugins.names import EXAMPLES, RULES, UNLABELLED
from tta_plugins.tasks import pictures
from tta_plugins.tasks.enlarging import enlarged_answers
from tta_plugins.tasks.segmentation import Segmentation, confusion_matrix, miou
from tta_plugins.tasks.task import Scorer, Scoring
from tta_plugins.utils.files import distinct_stems

_EXAMPLE_WIDTH = 320


def _by_frame(logits: Tensor, images: Tensor) -> tuple[Tensor, ...]:
    """For each frame, its maps: (members, classes, height, width)."""
    return Segmentation().as_outputs(logits, images).unbind(1)


def _stems(images: Images) -> list[str]:
    return distinct_stems(images.names) if isinstance(images, FileImages) else list(map(str, range(len(images))))


class PixelScorer(Scorer):
    """Keeps a confusion matrix per domain: for each rule, then for each member."""

    def __init__(self, samples: Samples, scoring: Scoring) -> None:
        super().__init__(samples, scoring)
        shape = (len(samples.sources), len(RULES) + scoring.members, scoring.classes, scoring.classes)
        self.matrices = np.zeros(shape, np.int64)
        self._stems = cache(_stems)

    def add(self, logits: Tensor, images: Tensor) -> None:
        for maps in _by_frame(logits, images):
            domain, index = self.samples.domains[self.done], self.samples.indices[self.done]
            self.done += 1
            mask = self.samples.sources[domain].mask(index, self.scoring.classes)
            if mask is not None:
                self._count(self.matrices[domain], maps, mask)

    def _count(self, matrices: np.ndarray, maps: Tensor, mask: np.ndarray) -> None:
        rules = RULES if len(maps) > 1 else ()  # every rule gives a single member's answer
        answers = enlarged_answers(maps, mask.shape, rules)
        matrices += np.stack([confusion_matrix(mask, each, self.scoring.classes) for each in answers])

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
        """Masks for the frames that have none and, if the user has asked, each domain's last frame as an example."""
        frames = zip(_by_frame(logits, images), images.split(1), strict=True)
        for place, (maps, image) in enumerate(frames, self.done):
            domain, index = self.samples.domains[place], self.samples.indices[place]
            source = self.samples.sources[domain]
            if source.stored_labels[index] == UNLABELLED:
                mask = pictures.as_mask(self._answer(maps, source.uncropped(0)[index].shape[:2]))
                pictures.save(mask, folder / "masks" / titles[domain] / f"{self._stems(source)[index]}.png")
            if self.scoring.examples_of and domain not in self.samples.domains[place + 1 :]:
                both = {"Unadapted": _by_frame(unadapted(image), image)[0], "Adapted": maps}
                pictures.save(self._example(source, index, both), folder / EXAMPLES / f"{titles[domain]}.png")

    def _answer(self, maps: Tensor, size: tuple[int, ...]) -> np.ndarray:
        return enlarged_answers(maps, size, [self.scoring.combine])[0]

    def _example(self, images: Images, index: int, maps: dict[str, Tensor]) -> Image.Image:
        """Side by side: the frame, and over it its mask and each of the answers."""
        frame, truth = Image.fromarray(images[index]), images.mask(index, self.scoring.classes)
        frame = frame.resize((_EXAMPLE_WIDTH, max(1, _EXAMPLE_WIDTH * frame.height // frame.width)))
        masks = {} if truth is None else {"Mask": truth}
        masks |= {title: self._answer(each, tuple(each.shape[2:])) for title, each in maps.items()}
        panels = {"Image": frame} | {title: pictures.overlay(frame, mask) for title, mask in masks.items()}
        present = np.unique(np.concatenate([np.unique(mask) for mask in masks.values()]))
        return pictures.with_legend(pictures.side_by_side(panels), self.scoring.examples_of, present)
