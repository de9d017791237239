"""The standard corruptions (Hendrycks and Dietterich, 2019) of a user's own images, written as a folder data set."""

import itertools
import json
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from PIL import Image, ImageOps

from tta_plugins.data.images import FileImages, ResizeCrop, fit_photo, through_jpeg, upright
from tta_plugins.errors import UserError, explaining
from tta_plugins.names import CLEAN
from tta_plugins.utils.console import progress
from tta_plugins.utils.files import fingerprint, remove_scratch, replacing, write_json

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
    with explaining(f"{out / NOTE} is damaged", ValueError, LookupError, TypeError, AttributeError, advice="."):
        note = _BEFORE_THEY_WERE_RECORDED | json.loads((out / NOTE).read_bytes())
        note["recipe"] = Recipe(**{name: note[name] for name in Recipe.__annotations__})
        return note | {"files": note["files"] or _png_names(note["images"].keys(), {})}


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


# By severity, in pixels: the strength and the smoothing of a random field, and how far a random affine map reaches.
_SEVERITIES = 244 * np.array(
    [(2, 0.7, 0.1), (2, 0.08, 0.2), (0.05, 0.01, 0.02), (0.07, 0.01, 0.02), (0.12, 0.01, 0.02)]
)


def elastic_warp(
    pixels: np.ndarray, rng: np.random.Generator, strength: float, smoothing: float, reach: float
) -> np.ndarray:
    from scipy import ndimage

    shape = pixels.shape[:2]
    corners = np.array(shape) // 2 + min(shape) // 3 * np.array([(1, 1), (1, -1), (-1, -1)])
    moved = corners + rng.uniform(-reach, reach, corners.shape)
    back = np.linalg.solve(np.column_stack([moved, np.ones(3)]), corners).T  # from a moved point to where it was
    field = ndimage.gaussian_filter(rng.uniform(-1, 1, (2, *shape)), (0, smoothing, smoothing), truncate=3)
    places = np.indices(shape) + strength * field

    def warp(channel: np.ndarray) -> np.ndarray:
        affine = ndimage.affine_transform(channel.astype(float), back, order=1, mode="mirror")
        return ndimage.map_coordinates(affine, places, order=1, mode="reflect")

    return np.stack([warp(pixels[..., channel]) for channel in range(3)], axis=2)


def elastic_transform(pixels: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
    return elastic_warp(pixels, rng, *_SEVERITIES[severity - 1]).clip(0, 255).astype(np.uint8)


LEAST_SIDE = 32
_LOCK = ".corrupt.lock"
_IMAGENET_CROP = ResizeCrop(kept=224 / 256)
Domains = dict[str, tuple[str, int]]  # folder -> corruption and severity


def domains_of(corruptions: Sequence[str], severities: Sequence[int]) -> Domains:
    """A folder's name has its severity only if there are several."""
    return {
        name if len(severities) == 1 or name == CLEAN else f"{name}_{severity}": (name, severity)
        for name in corruptions
        for severity in severities
    }


def _seed(recipe: Recipe, *what: object) -> int:
    """Each file has a seed of its own, so neither the workers nor a resume can change it."""
    return int(fingerprint(recipe.seed, *what)[:8], 16)


def _random_square(image: Image.Image, side: int, seed: int) -> Image.Image:
    """With 60% to 90% of the area of the largest square that fits."""
    rng = np.random.default_rng(seed)
    length = min(image.size) * rng.uniform(0.6, 0.9) ** 0.5
    left, top = (rng.uniform(0, whole - length) for whole in image.size)
    return image.resize((side, side), Image.Resampling.BILINEAR, box=(left, top, left + length, top + length))


def _sized(recipe: Recipe, seed: int, image: Image.Image) -> Image.Image:
    if recipe.crops:
        return _random_square(ImageOps.exif_transpose(image).convert("RGB"), recipe.size, seed)
    if recipe.crop:
        return fit_photo((recipe.size, recipe.size), image, _IMAGENET_CROP)
    return upright(recipe.size, image)


def _corrupted(pixels: np.ndarray, corruption: str, severity: int, seed: int) -> np.ndarray:
    advice = ". On a server, try opencv-python-headless."  # its OpenCV needs the system's libGL
    with explaining("imagecorruptions does not load", ImportError, advice=advice):
        from imagecorruptions import corrupt

    np.random.seed(seed)
    own_generator = {"seed": seed} if corruption in ("impulse_noise", "glass_blur") else {}
    with warnings.catch_warnings(action="ignore"):
        return corrupt(pixels, severity, corruption, **own_generator)


def _write_image(source: Path, recipe: Recipe, work: tuple[str, int, list[tuple[Path, str, int]]]) -> int:
    name, crop, targets = work
    which = (name, crop) if recipe.crops else (name,)
    pixels = FileImages(source, [name], [0], fit=partial(_sized, recipe, _seed(recipe, *which)))[0]
    for path, corruption, severity in targets:
        seed = _seed(recipe, *which, corruption, severity)
        if corruption == "elastic_transform" and recipe.own_elastic:
            damaged = elastic_transform(pixels, severity, np.random.default_rng(seed))
        else:
            damaged = pixels if corruption == CLEAN else _corrupted(pixels, corruption, severity, seed)
        with replacing(path) as scratch:
            Image.fromarray(through_jpeg(damaged) if recipe.jpeg else damaged).save(scratch, "PNG", compress_level=1)
    return len(targets)


def _require_large_enough(source: Path, names: Sequence[str]) -> None:
    """By the files' headers, before anything is written."""
    for name in names:
        # A file that cannot be read is named when its turn comes.
        with suppress(OSError, Image.DecompressionBombError), Image.open(source / name) as image:
            if min(image.size) < LEAST_SIDE:
                needed = f"the {LEAST_SIDE} pixels that the corruptions need"
                raise UserError(f"{source / name} is smaller than {needed}. Remove it, or add --crop.")


def write_corruptions(
    source: Path, names: Sequence[str], out: Path, domains: Domains, recipe: Recipe, jobs: int, masks: dict[str, Path]
) -> int:
    """Returns how many files were written. Those that are there already are kept. `masks` are copied as they are."""
    if out.resolve().is_relative_to(source.resolve()):
        raise UserError(f"{out} is inside {source}, where it would be taken for a class. Choose another --out.")
    if not (recipe.crop or recipe.crops):
        _require_large_enough(source, names)
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / _LOCK):
        images = {name: fingerprint((source / name).read_bytes()) for name in names}
        recipe, files = claim(out, images, domains, recipe)
        remove_scratch(out)
        for (name, mask), folder in itertools.product(masks.items(), domains):
            target = out.joinpath(folder, "masks", *Path(files[name]).parts[1:])
            with replacing(target.with_suffix(mask.suffix)) as copy:
                copy.write_bytes(mask.read_bytes())
        work = []
        for name in names:
            for crop, file in enumerate(recipe.files_of(files[name])):
                targets = [(out / folder / file, *domain) for folder, domain in domains.items()]
                if missing := [target for target in targets if not target[0].exists()]:
                    work.append((name, crop, missing))
        total, to_do = len(names) * (recipe.crops or 1) * len(domains), sum(len(targets) for *_, targets in work)
        pool = ProcessPoolExecutor(jobs, get_context("spawn"))
        try:
            with progress(total, initial=total - to_do, unit="image") as bar:
                for written in (pool.map if jobs > 1 else map)(partial(_write_image, source, recipe), work):
                    bar.update(written)
        except BrokenProcessPool as error:
            raise UserError("A worker was killed, perhaps for lack of memory. Lower --jobs or --size.") from error
        finally:
            pool.shutdown(cancel_futures=True)
        note = json.loads((out / NOTE).read_bytes())
        write_json(out / NOTE, note | {"unfinished": sorted(set(note["unfinished"]) - set(domains))})
    return to_do
