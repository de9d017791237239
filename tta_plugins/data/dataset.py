"""What a data set states of itself, and what the runner needs of it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import yaml

from tta_plugins.data.images import CENTRE_CROP, FileImages, Images, ResizeCrop, fit_photo
from tta_plugins.data.listing import in_number_order, list_by_class, subfolders
from tta_plugins.errors import UserError, choose
from tta_plugins.names import CLEAN, CORRUPTIONS, EXTRA_CORRUPTIONS, HELD_OUT, UNKNOWN, UNLABELLED

_LISTED = yaml.safe_load(Path(__file__).with_name("classes.yaml").read_bytes())
LISTED_CLASSES: dict[str, list[str]] = {name: text.split() for name, text in _LISTED.items()}


def dataset_key(text: str) -> str:
    return re.sub(r"[-_ ]", "", text.lower())


@dataclass(frozen=True)
class Request:
    """Where the files are, and what a run wants of them."""

    root: Path
    clean_dir: Path | None = None
    domains: Sequence[str] = ()  # none: all that there are
    count: int = -1  # images per domain; -1 for all
    takes_first: bool = True  # whether those are the first ones
    class_names: Sequence[str] = ()  # this and the rest are for a data set that does not fix its own
    side: int = 0
    resize_crop: ResizeCrop = CENTRE_CROP
    source_domain: str = ""  # that the members were trained on, if the data set has several to choose from


class Dataset(ABC):
    """A source of labelled images in several domains, for `CORRUPTION.DATASET python:module:Class`.

    A subclass states `corruptions` and `class_names`, and writes `corrupted`. It may state `severities`, and write
    `clean`. All other attributes have defaults, and serve the built-in data sets. Reports read the attributes too,
    so no subclass imports torch before it is used.

    Args:
        request: Where the files are, and what the run wants of them. `self.root` is then `DATA_DIR`.
    """

    # What every data set states
    corruptions: ClassVar[tuple[str, ...]] = ()  # the domains of the standard stream; none if only the files can tell
    class_names: list[str]  # in the order of the labels
    severities: ClassVar[tuple[int, ...]] = ()
    task: ClassVar[str] = "classification"  # its name in tasks/registry.py

    # Its names
    name: ClassVar[str]
    title: ClassVar[str]
    spellings: ClassVar[tuple[str, ...]] = ()  # of its name, besides the title
    family: ClassVar[str] = ""  # RobustBench's name for the clean set, whose zoo goes with this one
    caveat: ClassVar[str] = ""  # for every table of its figures

    # Its files
    folder: ClassVar[str] = ""  # under the root, if that is not the title
    downloads: ClassVar[Sequence[str]] = ()  # in words, what a run needs from the internet
    extra_corruptions: ClassVar[tuple[str, ...]] = ()  # held out for tuning
    other_domains: ClassVar[tuple[str, ...]] = ()  # neither in the standard stream nor held out
    classes: int = 0  # this and the next two are 0 if only the files can tell
    images: ClassVar[int] = 0  # per domain
    side: ClassVar[int] = 0
    is_users: ClassVar[bool] = False  # whether it takes its classes and its image size from the request

    # How members meet it
    class_mask: list[int] | None = None  # the outputs of a member that are its classes, if members know more
    masked_from: ClassVar[int] = 0  # the outputs of a member that `class_mask` is for; 0 for any member
    wider_class_names: Sequence[str] = ()  # a known list that holds its classes; a member with all is scored on all
    resizes_as_published: ClassVar[bool] = False  # whether photographs are framed as in the members' own evaluation

    # The field's protocol for it
    standard_count: ClassVar[int] = -1  # the images per domain that the field scores; -1 for all
    standard_batch: ClassVar[int] = 0  # 0: no standard protocol, and so no tracks
    standard_rounds: ClassVar[int] = 1
    implied_keys: ClassVar[Mapping[str, Any]] = {}  # what the peers' scripts fix for this data set
    alexnet_errors: ClassVar[tuple[float, ...]] = ()  # per corruption: the unit of mCE

    # What tells its official files from others
    published: ClassVar[bool] = False  # whether there are any
    official_counts: ClassVar[Sequence[int]] = ()  # of the standard stream's domains, if they differ from each other
    first_labels: ClassVar[tuple[int, ...]] = ()
    same_labels_throughout: ClassVar[bool] = False  # whether an index has one label in every corrupted domain

    def __init__(self, request: Request) -> None:
        self.request, self.root, self.clean_dir = request, request.root, request.clean_dir
        self.size = (self.side, self.side)
        # Whether `source` holds the very images whose corrupted versions the domains hold.
        self.source_is_in_stream = request.clean_dir is not None
        self._opened: dict[tuple[str, int], Images] = {}

    @classmethod
    def known_domains(cls) -> tuple[str, ...]:
        return (*cls.corruptions, *cls.extra_corruptions, *cls.other_domains)

    @classmethod
    def standard_names(cls, typed: Sequence[str]) -> list[str]:
        """The domains that a config names, in their standard spelling, as far as is known without the files."""
        if not cls.corruptions:
            return list(typed)
        known = [*cls.known_domains(), CLEAN, *([HELD_OUT] if cls.extra_corruptions else [])]
        names: list[str] = []
        # Marsden and Döbler call the clean set `none`, and leave the name of a data set's only domain empty.
        for text in typed if len(cls.corruptions) > 1 else filter(None, typed):
            if text.lower() == HELD_OUT and not cls.extra_corruptions:
                raise UserError(f"{cls.title} has no held-out corruptions. For other images, set CORRUPTION.OFFSET.")
            kind = "corruption" if cls.severities else "domain"
            name = choose(kind, CLEAN if text.lower() == "none" else text, known)
            names += cls.extra_corruptions if name == HELD_OUT else [name]
        return names or list(cls.corruptions)

    @classmethod
    def settled_keys(cls, keys: Mapping[str, Any]) -> dict[str, Any]:
        """Config keys that follow from the others."""
        return {}

    @classmethod
    def domain_names(cls, request: Request) -> list[str]:
        return cls.standard_names(request.domains)

    def domain(self, name: str, severity: int) -> Images:
        """Downloads and checks the files, and reads no more than their headers."""
        if (name, severity) not in self._opened:
            images = self.clean() if name == CLEAN else self.corrupted(name, severity)
            if not isinstance(images, Images):
                raise UserError(f"{self.title} gives a {type(images).__name__} for {name}, not ArrayImages.")
            self.classes = self.classes or len(self.class_names)
            lowest = UNLABELLED if images.places_in_source is None else UNKNOWN
            if not lowest <= images.labels.min() <= images.labels.max() < self.classes:
                raise UserError(f"{self.title} has labels outside 0 to {self.classes - 1} in {name}.")
            self._opened[name, severity] = images
        return self._opened[name, severity]

    @property
    def official(self) -> bool:
        """Whether every domain opened looks like the published one. Results on anything else are marked."""
        return all(map(self.looks_official, self._opened.values()))

    @property
    def passed_over(self) -> list[Path] | None:
        """The unused files in the domains opened, or None if those are not made of image files."""
        in_files = [images for images in self._opened.values() if isinstance(images, FileImages)]
        return sorted({path for images in in_files for path in images.passed_over}) if in_files else None

    def looks_official(self, images: Images) -> bool:
        return False

    @abstractmethod
    def corrupted(self, name: str, severity: int) -> Images:
        """The images of the domain `name`. `severity` is 0 if the data set has none."""

    def clean(self) -> Images:
        """The images without any corruption."""
        raise UserError(f"This needs clean images, and {self.title} has no `clean`.")

    def source(self) -> Images:
        """Clean images for a method that asks for some; it gets the last ones."""
        return self.domain(CLEAN, 0)

    def class_folders(self, folder: Path) -> Images:
        """`CLEAN_DIR`, with the classes in alphabetical order, or by their numbers."""
        names = in_number_order(subfolders(folder))
        if len(names) != self.classes:
            raise UserError(f"CLEAN_DIR {folder} has {len(names)} class folders, not {self.classes}.")
        return FileImages(folder, *list_by_class(folder, names), partial(fit_photo, self.size))


class CommonCorruptions(Dataset):
    """A benchmark of Hendrycks and Dietterich (2019)."""

    corruptions = CORRUPTIONS
    extra_corruptions = EXTRA_CORRUPTIONS
    severities = (1, 2, 3, 4, 5)
    published = True
