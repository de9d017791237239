"""The data set that a config names."""

from yacs.config import CfgNode

from tta_plugins.data.cifar import Cifar
from tta_plugins.data.dataset import Dataset
from tta_plugins.data.digits import Digits
from tta_plugins.data.folder import Folder
from tta_plugins.data.imagenet import ImageNet


def open_dataset(cfg: CfgNode, members_side: int = 0) -> Dataset:
    """`members_side` is the image size that the members were trained on, where known."""
    if cfg.CORRUPTION.DATASET == "folder":
        return Folder(cfg, members_side)
    if cfg.CORRUPTION.DATASET == "imagenetc":
        return ImageNet(cfg)
    return Digits(cfg) if cfg.CORRUPTION.DATASET == "demo" else Cifar(cfg)
