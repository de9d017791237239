"""`hf:` members: the models of transformers, each with the preprocessing of its own processor."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tta_plugins.data.images import ResizeCrop
from tta_plugins.errors import UserError, explaining
from tta_plugins.models.checkpoints import load_weights
from tta_plugins.models.member import Member, Needs
from tta_plugins.models.outputs import NO_DETECTORS
from tta_plugins.tasks.registry import TASKS
from tta_plugins.tasks.task import Task
from tta_plugins.utils.files import user_path
from tta_plugins.utils.imports import import_extra

_TOLERANCE = 0.03  # of the pixels' range: resampling differs a little between libraries
_WHAT_LOADS = (
    "\nIt must be a classifier, segmenter, CLIP or SigLIP on https://huggingface.co, or a folder that its model and "
    "processor were saved to with save_pretrained."
)


class Preprocessing(NamedTuple):
    side: int
    resize_crop: ResizeCrop
    mean: list[float]
    std: list[float]


def _test_picture() -> Image.Image:
    """Oblong, with waves across, down and aslant, so that any other crop or order of channels shows."""
    down, across = np.mgrid[0:1:480j, 0:1:640j]
    waves = np.sin(np.stack([9 * across, 9 * down, 7 * (across - down)], axis=2))
    return Image.fromarray((127.5 + 120 * waves).astype(np.uint8))


def _normalisation(title: str, processor: Any) -> tuple[list[float], list[float]]:
    if timm := getattr(processor, "data_config", None):
        return list(timm["mean"]), list(timm["std"])
    if getattr(processor, "do_flip_channel_order", False) or getattr(processor, "rescale_offset", False):
        raise UserError(f"{title} reorders or offsets its channels, which is not supported. Give it as python:.")
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0.0, 1.0)
    scale = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    mean, std = (np.atleast_1d(values) / scale for values in (mean, std))
    divides_twice = getattr(processor, "include_top", False)  # EfficientNet's
    return mean.tolist(), (std**2 if divides_twice else std).tolist()


def _possible_resize_crops(processor: Any, side: int) -> list[ResizeCrop]:
    """Processors use the same keys for different things, so every reading of them is tried."""
    resample: int
    if timm := getattr(processor, "data_config", None):
        resample, shares, squashes = Image.Resampling[timm["interpolation"].upper()], [timm["crop_pct"]], False
    else:
        size, crop = dict(processor.size), dict(getattr(processor, "crop_size", None) or {})
        scaled, resample = size.get("shortest_edge") or size["height"], int(processor.resample)
        shares = [getattr(processor, "crop_pct", None) or side / scaled, side / (crop.get("height") or side)]
        squashes = not size.get("shortest_edge")
    fractions = (*shares, 1.0, 224 / 256)
    return [ResizeCrop(squash, kept, resample) for kept in fractions for squash in (squashes, not squashes)]


def read_processor(title: str, processor: Any) -> Preprocessing:
    picture, (mean, std) = _test_picture(), _normalisation(title, processor)
    theirs = processor(picture, return_tensors="pt")["pixel_values"][0].numpy()
    if theirs.ndim != 3 or theirs.shape[1] != theirs.shape[2]:
        raise UserError(f"{title} takes images that are not square. Give it as a python: member.")
    side, pixels = theirs.shape[1], theirs.transpose(1, 2, 0) * std + mean
    resize_crops = _possible_resize_crops(processor, side)
    gaps = [
        np.abs(np.asarray(resize_crop.apply((side, side), picture)) / 255 - pixels).mean()
        for resize_crop in resize_crops
    ]
    # The first that is as good as any, so that rounding does not choose between equals.
    best = next(number for number, gap in enumerate(gaps) if gap <= min(gaps) + _TOLERANCE / 10)
    if gaps[best] > _TOLERANCE:
        raise UserError(
            f"{title}: its image processor does something to a picture that is not repeated here, and the pixels "
            f"differ by {gaps[best]:.0%} of their range. Give it as a python: member, with prepared images."
        )
    return Preprocessing(side, resize_crops[best], mean, std)


def load(kind: str, name: str, **options: Any) -> Any:
    transformers = import_extra("transformers", "hf", "An hf: member")
    transformers.utils.logging.disable_progress_bar()
    place = user_path(name) if user_path(name).is_dir() else name
    with explaining(f"Cannot load hf:{name}", Exception, advice=_WHAT_LOADS):  # the hub's errors share no base class
        return getattr(transformers, kind).from_pretrained(place, trust_remote_code=False, **options)


def load_trained(kind: str, name: str, advice: str) -> Any:
    """transformers would leave weights that the files lack at random."""
    model, report = load(kind, name, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"hf:{name} has no trained {missing[0]}. {advice}")
    return model.float()


def preprocessing(name: str) -> Preprocessing:
    return read_processor(f"hf:{name}", load("AutoImageProcessor", name))


def _is_made_of_queries(config: Any) -> bool:
    return config.model_type in ("mask2former", "maskformer", "eomt")


def hf_task(name: str) -> Task | None:
    """As the class that it was saved from tells. Detectors are refused."""
    config = load("AutoConfig", name)
    kinds = " ".join(config.architectures or ())
    if "Detection" in kinds or "DetrForSegmentation" in kinds:
        raise UserError(f"hf:{name} is a detector. {NO_DETECTORS}")
    if config.model_type == "oneformer":
        raise UserError(f"hf:{name} needs its task as a second input. Give it as a python: member that passes that.")
    return TASKS["segmentation"] if "Segmentation" in kinds or _is_made_of_queries(config) else None


def _frame_size(processor: Any) -> int | tuple[int, int]:
    size = dict(getattr(processor, "size", None) or {}) if getattr(processor, "do_resize", True) else {}
    return (size["height"], size["width"]) if size.get("height") else size.get("shortest_edge") or 0


def hf_member(name: str, needs: Needs, checkpoint: Path | None) -> Member:
    config, task = load("AutoConfig", name), hf_task(name) or needs.task
    kind = "AutoModelForUniversalSegmentation" if _is_made_of_queries(config) else task.hf_class
    if checkpoint:
        config.num_labels = needs.classes or config.num_labels
        network = getattr(import_extra("transformers", "hf"), kind).from_config(config)
        load_weights(network, checkpoint)
    else:
        network = load_trained(kind, name, "It must have its head, and be no bare backbone.")
    processor = load("AutoImageProcessor", name)
    side = preprocessing(name).side if task.resizes_images else 0
    published = not checkpoint and not user_path(name).is_dir()
    member = Member(network.float(), *_normalisation(f"hf:{name}", processor), side=side, published=published)
    if not task.resizes_images:
        member.training_size = _frame_size(processor)
        member.reduces_labels = bool(getattr(processor, "do_reduce_labels", False))
    return member
