"""What `corrupt` notes in its folder: how it was made, from which images, and whether it is whole."""

import json
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tta_plugins.errors import UserError, first_line
from tta_plugins.utils.files import write_json

NOTE = ".corrupt.json"
_BEFORE_THEY_WERE_RECORDED = {"crops": 0, "jpeg": False, "own_elastic": False, "files": {}, "unfinished": []}


@dataclass(frozen=True)
class Recipe:
    seed: int
    size: int  # of the shorter side, at most; 0 keeps every image's own
    crop: bool
    severity: int  # that of the folders without one in their name; 0 if all have one
    crops: int = 0  # random ones of each image; 0 takes the image once, whole
    jpeg: bool = False
    own_elastic: bool = True  # or else the package's, in a folder that was begun with it

    def files_of(self, png: str) -> list[Path]:
        """What one image becomes in each domain."""
        path = Path(png)
        return [path.with_stem(f"{path.stem}_crop{number + 1}") for number in range(self.crops)] or [path]


def _read(out: Path) -> dict[str, Any]:
    try:
        note = _BEFORE_THEY_WERE_RECORDED | json.loads((out / NOTE).read_bytes())
        note["recipe"] = Recipe(**{name: note[name] for name in Recipe.__annotations__})
        return note | {"files": note["files"] or _png_names(note["images"].keys(), {})}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{out / NOTE} is damaged: {first_line(error)}.") from error


def _png_names(names: Iterable[str], settled: dict[str, str]) -> dict[str, str]:
    """`a.jpg` and `a.png` must not become one file, on any file system. An image keeps the name that it has."""
    wanted = {name: Path(name).with_suffix(".png").as_posix() for name in names if name not in settled}
    claims = Counter(png.lower() for png in (*settled.values(), *wanted.values()))
    return settled | {name: png if claims[png.lower()] == 1 else f"{name}.png" for name, png in wanted.items()}


def claim(out: Path, images: dict[str, str], domains: Iterable[str], recipe: Recipe) -> tuple[Recipe, dict[str, str]]:
    """Go on only in a folder that is empty, or was made by the same recipe from images that have not changed.

    `images` holds each one's fingerprint. Returns the recipe to follow, and each image's name in the folder.
    """
    files: dict[str, str] = {}
    unfinished, folders = set(domains), [path for path in out.iterdir() if not path.name.startswith(".")]
    if (out / NOTE).exists() and folders:
        then = _read(out)
        recipe = replace(recipe, own_elastic=then["own_elastic"] or not any(out.glob("elastic_transform*")))
        # An image of which nothing was written may have been mended or removed since.
        first_files = {name: then["recipe"].files_of(png)[0] for name, png in then["files"].items()}
        begun = [name for name, file in first_files.items() if any((folder / file).exists() for folder in folders)]
        changed = [key for key, value in asdict(recipe).items() if then[key] != value and key != "own_elastic"]
        changed += [name for name in begun if images.get(name) != then["images"][name]]
        if changed:
            raise UserError(f"{out} was made with another {changed[0]}. Choose another --out.")
        files, unfinished = {name: then["files"][name] for name in begun}, unfinished | set(then["unfinished"])
    elif folders:
        raise UserError(f"{out} is not empty. Choose another --out.")
    if not recipe.own_elastic:
        message = f"{out} keeps the elastic transform that it was begun with. For ImageNet-C's, choose another --out."
        warnings.warn(message, stacklevel=1)
    files = _png_names(images, files)
    write_json(out / NOTE, asdict(recipe) | {"images": images, "files": files, "unfinished": sorted(unfinished)})
    return recipe, files


def mark_finished(out: Path, domains: Iterable[str]) -> None:
    note = json.loads((out / NOTE).read_bytes())
    write_json(out / NOTE, note | {"unfinished": sorted(set(note["unfinished"]) - set(domains))})


def require_whole(domain: Path, found: int) -> None:
    """Of a domain in which `found` images are listed, if `corrupt` wrote it."""
    if not (domain.parent / NOTE).exists():
        return
    note = _read(domain.parent)
    expected = len(note["images"]) * (note["crops"] or 1)
    message = f"{domain} holds {found} of the {expected} images that `corrupt` was to write. Run that command again."
    if found < expected and domain.name in note["unfinished"]:
        raise UserError(message)
    if found < expected:  # some may have been removed on purpose
        warnings.warn(message, stacklevel=1)


def require_severity(domain: Path, severity: int) -> None:
    if (domain.parent / NOTE).exists() and (made := _read(domain.parent)["severity"]) != severity:
        raise UserError(f"{domain} was corrupted at severity {made}, and the stream is at {severity}.")
