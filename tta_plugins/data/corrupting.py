"""The standard corruptions (Hendrycks and Dietterich, 2019) of a user's own images, written as a folder data set."""

import io
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageOps

from tta_plugins.catalogue import CLEAN
from tta_plugins.data.elastic import elastic_transform
from tta_plugins.data.images import FileImages, Framing, fit_photo, upright
from tta_plugins.data.recipe import Recipe, claim, mark_finished
from tta_plugins.errors import UserError
from tta_plugins.utils.console import progress
from tta_plugins.utils.files import fingerprint, remove_scratch, replacing

LEAST_SIDE = 32
_LOCK = ".corrupt.lock"
_IMAGENET_CROP = Framing(kept=224 / 256)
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
    try:
        from imagecorruptions import corrupt
    except ImportError as error:  # its OpenCV needs the system's libGL
        raise UserError(f"imagecorruptions does not load: {error}. On a server, try opencv-python-headless.") from error

    np.random.seed(seed)
    own_generator = {"seed": seed} if corruption in ("impulse_noise", "glass_blur") else {}
    with warnings.catch_warnings(action="ignore"):
        return corrupt(pixels, severity, corruption, **own_generator)


def _through_jpeg(pixels: np.ndarray) -> np.ndarray:
    """At the quality of ImageNet-C's files."""
    stored = io.BytesIO()
    Image.fromarray(pixels).save(stored, "JPEG", quality=85)
    return np.asarray(Image.open(stored))


def _write_image(source: Path, recipe: Recipe, work: tuple[str, int, list[tuple[Path, str, int]]]) -> int:
    name, crop, targets = work
    which = (name, crop) if recipe.crops else (name,)
    pixels = FileImages(source, [name], [0], partial(_sized, recipe, _seed(recipe, *which)))[0]
    for path, corruption, severity in targets:
        seed = _seed(recipe, *which, corruption, severity)
        if corruption == "elastic_transform" and recipe.own_elastic:
            damaged = elastic_transform(pixels, severity, np.random.default_rng(seed))
        else:
            damaged = pixels if corruption == CLEAN else _corrupted(pixels, corruption, severity, seed)
        with replacing(path) as scratch:
            Image.fromarray(_through_jpeg(damaged) if recipe.jpeg else damaged).save(scratch, "PNG", compress_level=1)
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
    source: Path, names: Sequence[str], out: Path, domains: Domains, recipe: Recipe, jobs: int
) -> int:
    """Returns how many files were written. Those that are there already are kept."""
    if out.resolve().is_relative_to(source.resolve()):
        raise UserError(f"{out} is inside {source}, where it would be taken for a class. Choose another --out.")
    if not (recipe.crop or recipe.crops):
        _require_large_enough(source, names)
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / _LOCK):
        images = {name: fingerprint((source / name).read_bytes()) for name in names}
        recipe, files = claim(out, images, domains, recipe)
        remove_scratch(out)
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
        mark_finished(out, domains)
    return to_do
