"""Finding the images in a folder, and accounting for every file that is not one."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from tta_plugins.catalogue import UNLABELLED
from tta_plugins.errors import UserError

# Pillow recognises these, and cannot decode them by itself.
_UNDECODABLE = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}


class Listing(NamedTuple):
    names: list[str]  # relative to the folder
    labels: list[int]
    passed_over: list[Path]


def is_hidden(path: Path) -> bool:
    return path.name.startswith((".", "__MACOSX"))


@cache
def _readable() -> tuple[list[str], set[str]]:
    """Pillow's formats, and their suffixes."""
    suffixes = Image.registered_extensions()
    formats = [name for name in Image.OPEN if name not in _UNDECODABLE]
    return formats, {suffix for suffix, name in suffixes.items() if name in formats}


def _is_image(path: Path) -> bool:
    """By its suffix, so that a damaged image is an error later; or else by its content."""
    formats, suffixes = _readable()
    if is_hidden(path) or path.suffix.lower() in suffixes:
        return not is_hidden(path)
    try:
        with Image.open(path, formats=formats):
            return True
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        return isinstance(error, Image.DecompressionBombError)


def subfolders(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}.")
    return [path.name for path in sorted(folder.iterdir()) if path.is_dir() and not is_hidden(path)]


def _entries(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file, at any depth. A hidden folder counts as one."""
    if (here := folder.resolve()) not in above:  # a link may lead back up
        for path in sorted(folder.iterdir()):
            yield from _entries(path, (*above, here)) if path.is_dir() and not is_hidden(path) else [path]


def _list_loose(folder: Path) -> Listing:
    """The images directly in the folder, without labels."""
    files = {path: _is_image(path) for path in sorted(folder.iterdir()) if not path.is_dir()}
    names = [path.name for path, is_image in files.items() if is_image]
    return Listing(names, [UNLABELLED] * len(names), [path for path, is_image in files.items() if not is_image])


def list_by_class(root: Path, class_numbers: dict[str, int]) -> Listing:
    """`<class>/.../<image>`, in the order of the names within the classes, which interleaves those."""
    found, passed_over = [], []
    for path in _entries(root):
        name, *inside = path.relative_to(root).parts
        if inside and name in class_numbers and _is_image(path):
            found.append(("/".join(inside), name))
        else:
            passed_over.append(path)
    if not found:
        raise UserError(f"{root} holds no images in class folders. {describe_passed_over(passed_over)}")
    found.sort()
    return Listing([f"{name}/{file}" for file, name in found], [class_numbers[name] for _, name in found], passed_over)


def list_domain(folder: Path, class_numbers: dict[str, int]) -> Listing:
    """Images in class folders, or images without labels."""
    classes, loose = subfolders(folder), _list_loose(folder)
    if classes and loose.names:
        raise UserError(
            f"{folder} holds both class folders and images, such as {loose.names[0]}. Move one or the other."
        )
    found = loose if loose.names else list_by_class(folder, class_numbers)
    warn_of_twins(folder, found.names)
    return found


def describe_passed_over(paths: Sequence[Path]) -> str:
    kinds = Counter("hidden" if is_hidden(path) else path.suffix.lower() or "without a suffix" for path in paths)
    if not kinds:
        return "Passed over 0 files."
    listed = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    advice = " Pillow cannot read HEIC: convert those to JPEG." if {".heic", ".heif"} & set(kinds) else ""
    example = min(paths, key=is_hidden)
    what = "that are not images, or are outside the classes"
    return f"Passed over {len(paths)} file(s) {what} ({listed}), such as {example}.{advice}"


def warn_of_twins(folder: Path, names: Sequence[str]) -> None:
    """`a.png` beside `a.jpg` may be one picture, saved twice."""
    stems = Counter(Path(name).with_suffix("") for name in names)
    if twins := [stem for stem, count in stems.items() if count > 1]:
        warnings.warn(
            f"{len(twins)} name(s) occur with several suffixes, such as {folder / twins[0]}. Each file counts as an "
            "image of its own: remove any that is a copy.",
            stacklevel=1,
        )


def in_number_order(names: Sequence[str]) -> list[str]:
    """As sorted, but with 2 before 10."""
    width = max(map(len, names), default=0)
    return sorted(names, key=lambda name: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(width), name))
