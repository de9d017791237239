"""Finding the image files in a folder, and their labels."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pillow_heif
from PIL import Image

from tta_plugins.errors import UserError
from tta_plugins.names import UNLABELLED

# Pillow recognises these, and cannot decode them by itself.
_UNDECODABLE = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
_OTHER_PICTURES = {".arw", ".cr2", ".cr3", ".dcm", ".dng", ".eps", ".exr", ".jxl", ".nef", ".orf", ".raf", ".svg"}


class Listing(NamedTuple):
    names: list[str]  # relative to the folder
    labels: list[int]
    passed_over: list[Path]  # files beside the images that are not used


def is_hidden(path: Path) -> bool:
    return path.name.startswith((".", "__MACOSX"))


@cache
def _readable() -> tuple[list[str], set[str]]:
    """Pillow's formats, and their suffixes."""
    pillow_heif.register_heif_opener()
    suffixes = Image.registered_extensions()
    formats = [name for name in Image.OPEN if name not in _UNDECODABLE]
    return formats, {suffix for suffix, name in suffixes.items() if name in formats}


def is_image(path: Path) -> bool:
    """By its suffix, so that a damaged image is an error later; or else by its content."""
    formats, suffixes = _readable()
    if is_hidden(path) or path.suffix.lower() in suffixes:
        return not is_hidden(path)
    if path.suffix.lower() in _OTHER_PICTURES:
        raise UserError(f"Cannot read {path}: its format is not supported. Convert it to PNG, or move it.")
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


def list_unlabelled(folder: Path, any_depth: bool = False) -> Listing:
    paths = _entries(folder) if any_depth else (path for path in sorted(folder.iterdir()) if not path.is_dir())
    files = {path: is_image(path) for path in paths}
    names = [path.relative_to(folder).as_posix() for path, is_used in files.items() if is_used]
    return Listing(names, [UNLABELLED] * len(names), [path for path, is_used in files.items() if not is_used])


def _are_filed_by_letter(root: Path) -> bool:
    """As in SUN397 and Places: `a/abbey/<image>`, and `a/arena/hockey/<image>`."""
    letters = subfolders(root)
    if not letters or any(len(name) > 1 or not name.isalpha() for name in letters):
        return False
    inside = [(letter, path) for letter in letters for path in (root / letter).iterdir() if not is_hidden(path)]
    filed = [(letter, path.name) for letter, path in inside if path.is_dir() or is_image(path)]
    is_word = [re.match(rf"{letter}[a-z]", name, re.I) and (root / letter / name).is_dir() for letter, name in filed]
    return bool(filed) and all(is_word)


def class_folders(root: Path) -> list[str]:
    """The names of the classes in it, sorted."""
    if not _are_filed_by_letter(root):
        return subfolders(root)
    parts = (path.relative_to(root).parts for path in _entries(root) if is_image(path))
    return sorted({"/".join(each[1:-1]) for each in parts if len(each) > 2})


def without_letter(name: str, folders: Sequence[str]) -> str:
    """The lists of SUN397 and Places write `/a/abbey`, and the latter adds the class's number."""
    short = re.sub(r"^/?[a-zA-Z]/| \d+$", "", name)
    return short if re.match("/[a-z]/", name) or (name[1:2] == "/" and short in folders) else name


def list_by_class(root: Path, classes: Sequence[str]) -> Listing:
    """`<class>/.../<image>`, in the order of the names within the classes, which interleaves those."""
    found, passed_over, class_numbers = [], [], {name: number for number, name in enumerate(classes)}
    by_letter = _are_filed_by_letter(root)
    for path in _entries(root):
        parts = path.relative_to(root).parts
        name, inside = ("/".join(parts[1:-1]), parts[-1:]) if by_letter else (parts[0], parts[1:])
        if inside and name in class_numbers and is_image(path):
            found.append(("/".join(inside), name, "/".join(parts)))
        else:
            passed_over.append(path)
    if not found:
        raise UserError(f"{root} holds no images in class folders. {describe_passed_over(passed_over)}")
    found.sort()
    return Listing([path for *_, path in found], [class_numbers[name] for _, name, _ in found], passed_over)


def list_domain(folder: Path, classes: Sequence[str] = ()) -> Listing:
    """Images in class folders, or images without labels. The `classes` are by default the folders."""
    present, loose = class_folders(folder), list_unlabelled(folder)
    if present and loose.names:
        raise UserError(f"{folder} holds both class folders and images, such as {loose.names[0]}. Move either.")
    return loose if loose.names else list_by_class(folder, classes or present)


def describe_passed_over(paths: Sequence[Path]) -> str:
    kinds = Counter("hidden" if is_hidden(path) else path.suffix.lower() or "without a suffix" for path in paths)
    if not kinds:
        return "Passed over 0 files."
    listed = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    example = min(paths, key=is_hidden)
    what = "that are not images, or are outside the classes"
    return f"Passed over {len(paths)} file(s) {what} ({listed}), such as {example}."


def in_number_order(names: Sequence[str]) -> list[str]:
    """As sorted, but with 2 before 10."""
    width = max(map(len, names), default=0)
    return sorted(names, key=lambda name: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(width), name))
