"""A data set with images mixed in whose classes the members do not have."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from pathlib import Path

import numpy as np

from tta_plugins.data.corrupt import require_severity, require_whole
from tta_plugins.data.dataset import Dataset
from tta_plugins.data.images import ArrayImages, FileImages, Images, fit_photo
from tta_plugins.data.listing import list_domain
from tta_plugins.errors import UserError, choose
from tta_plugins.names import CLEAN, UNKNOWN, UNLABELLED


def _mixture(known: int, unknown: int, share: float) -> np.ndarray:
    """For each place, whether it holds an unknown image. They are spread evenly, until either kind runs out."""
    share = share or unknown / (known + unknown)
    unknown_so_far = np.floor(np.arange(known + unknown + 1) * share + 1e-6).astype(int)
    fits = (unknown_so_far <= unknown) & (np.arange(len(unknown_so_far)) - unknown_so_far <= known)
    return np.diff(unknown_so_far[fits]).astype(bool)


class OpenSet(Dataset):
    """Any stretch of a domain has the unknown images at their share, so streams are drawn from it as from any other."""

    def __init__(self, whole: Dataset, held_out: Sequence[str], folder: Path | None, share: float) -> None:
        super().__init__(whole.request)
        self.whole, self.other_folder, self.share = whole, folder, share
        names = whole.class_names
        unknown = {choose("class (OPEN_SET.CLASSES)", name, names) for name in held_out}
        self.kept = [number for number, name in enumerate(names) if name not in unknown]
        if len(self.kept) < 2:
            raise UserError("A stream with unknown classes needs at least two known ones, with labels.")
        self.classes, self.class_names = len(self.kept), [names[number] for number in self.kept]
        if whole.class_mask or not folder:  # a member that does have the held-out classes loses their outputs
            self.class_mask = [(whole.class_mask or range(len(names)))[number] for number in self.kept]
        self.wider_class_names = whole.wider_class_names if folder else ()
        facts = {name: getattr(whole, name) for name in ("title", "side", "corruptions", "masked_from")}
        self.source_is_in_stream = whole.source_is_in_stream
        vars(self).update(facts | ({"masked_from": len(names)} if held_out and not whole.class_mask else {}))

    @property
    def official(self) -> bool:
        return self.whole.official

    @property
    def passed_over(self) -> list[Path] | None:
        return self.whole.passed_over

    def _renumbered(self, labels: np.ndarray) -> np.ndarray:
        numbers = np.full(self.whole.classes, UNKNOWN)
        numbers[self.kept] = np.arange(len(self.kept))
        return np.where(labels == UNLABELLED, UNLABELLED, numbers[labels])

    def _others(self, root: Path, name: str, severity: int, like: Images) -> FileImages:
        """The domain of that name in the other folder, as `corrupt` writes it."""
        graded = root / f"{name}_{severity}"
        folder = graded if graded.is_dir() else root / name
        if not folder.is_dir():
            raise UserError(f"OPEN_SET.DATA_DIR needs the unknown images of each domain, and there is no {folder}.")
        listing = list_domain(folder)
        require_whole(folder, len(listing.names))
        if severity and folder != graded:
            require_severity(folder, severity)
        height, width, _ = like[0].shape
        fit = partial(fit_photo, (width, height), resize_crop=self.request.resize_crop)
        return FileImages(folder, *listing, fit)

    def corrupted(self, name: str, severity: int) -> Images:
        own = self.whole.domain(name, severity)
        labels = self._renumbered(own.labels)
        others = self._others(self.other_folder, name, severity, own) if self.other_folder else own
        known = np.flatnonzero(labels >= 0)
        unknown = np.arange(len(others)) if self.other_folder else np.flatnonzero(labels == UNKNOWN)
        has_both = len(known) and len(unknown)
        is_unknown = _mixture(len(known), len(unknown), self.share) if has_both else np.zeros(0, bool)
        if is_unknown.all() or not is_unknown.any():
            counts = f"{len(known)} labelled images of known classes and {len(unknown)} of unknown ones"
            raise UserError(f"{name} has {counts}, which are too few to mix.")
        places = np.empty(len(is_unknown), dtype=np.int64)
        places[is_unknown], places[~is_unknown] = unknown[: is_unknown.sum()], known[: (~is_unknown).sum()]
        mixed_labels = np.where(is_unknown, UNKNOWN, labels[places * ~is_unknown])
        taken = [(others if flag else own, place) for flag, place in zip(is_unknown, places.tolist(), strict=True)]
        mixed = _gathered(taken, mixed_labels, own, others)
        mixed.places_in_source = np.where(is_unknown & (others is not own), len(own), places)
        return mixed

    def clean(self) -> Images:
        return self.corrupted(CLEAN, 0)

    def source(self) -> Images:
        """Those of held-out classes keep their places, and are never chosen."""
        images = copy(self.whole.source())
        images.labels = self._renumbered(images.labels)
        return images


def _gathered(taken: Sequence[tuple[Images, int]], labels: np.ndarray, own: Images, others: Images) -> Images:
    if not (isinstance(own, FileImages) and isinstance(others, FileImages)):
        return ArrayImages(np.stack([images[place] for images, place in taken]), labels)
    elsewhere = own.names if others is own else [str((others.root / name).absolute()) for name in others.names]
    names = [(own.names if images is own else elsewhere)[place] for images, place in taken]
    return FileImages(own.root, names, labels, fit=own.fit or others.fit)
