"""Data set name -> class: built in, or `python:module:Class`."""

import inspect

from tta_plugins.data.ccc import CCC, CCCDemo, CCCFolder
from tta_plugins.data.cifar import Cifar10C, Cifar100C
from tta_plugins.data.dataset import Dataset, dataset_key
from tta_plugins.data.demo import Demo, SegmentationDemo
from tta_plugins.data.folder import Folder
from tta_plugins.data.imagenet import DomainNet126, ImageNetA, ImageNetC, ImageNetR, ImageNetSketch, ImageNetV2
from tta_plugins.data.segmentation import ACDC, Cityscapes, SegmentationFolder
from tta_plugins.errors import UserError, unknown
from tta_plugins.utils.imports import import_object

_CORRUPTED: list[type[Dataset]] = [Cifar10C, Cifar100C, ImageNetC]
_NATURAL: list[type[Dataset]] = [ImageNetR, ImageNetA, ImageNetSketch, ImageNetV2, DomainNet126]
_SEGMENTED: list[type[Dataset]] = [ACDC, Cityscapes, SegmentationDemo, SegmentationFolder]
_DRIFTING: list[type[Dataset]] = [CCC, CCCDemo, CCCFolder]
_KINDS: list[type[Dataset]] = [*_CORRUPTED, *_NATURAL, Demo, Folder, *_SEGMENTED, *_DRIFTING]
DATASETS = {kind.name: kind for kind in _KINDS}
_PLUGIN = "python:"


def dataset_name(text: str) -> str:
    """`cifar10`, `cifar10_c` and `CIFAR-10-C` are one data set."""
    if text.lower().startswith(_PLUGIN):
        return _PLUGIN + text[len(_PLUGIN) :]
    names = {dataset_key(each): kind.name for kind in DATASETS.values() for each in (kind.name, *kind.spellings)}
    if name := names.get(dataset_key(text)) or names.get(dataset_key(text) + "c"):
        return name
    raise unknown("data set (CORRUPTION.DATASET)", text, DATASETS)


def dataset_class(name: str) -> type[Dataset]:
    """For a config's standard name. It imports a user's code, so records go through `facts_of` instead."""
    if name in DATASETS:
        return DATASETS[name]
    found = import_object(name.removeprefix(_PLUGIN))
    if not (inspect.isclass(found) and issubclass(found, Dataset)):
        raise UserError(f"The data set '{name}' is not a subclass of tta_plugins.Dataset.")
    if missing := [*["class_names"] * (not hasattr(found, "class_names")), *sorted(found.__abstractmethods__)]:
        raise UserError(f"The data set '{name}' does not define {', '.join(missing)}.")
    if isinstance(found.corruptions, str) or not found.corruptions:
        raise UserError(f"The data set '{name}' needs `corruptions`: the names of its domains, as a tuple.")
    return type(found.__name__, (found,), {"name": name, "title": name, "corruptions": tuple(found.corruptions)})


def facts_of(name: str) -> type[Dataset]:
    """For records, which may name a data set that this release lacks: of that, only the name is known."""
    return DATASETS.get(name) or type("UnknownDataset", (Dataset,), {"name": name, "title": name})
