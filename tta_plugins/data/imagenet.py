"""ImageNet-C and ImageNet's validation set, streamed from their files."""

import json
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from PIL import Image
from torchvision.transforms.v2 import functional as vision
from yacs.config import CfgNode

from tta_plugins.data.dataset import Dataset
from tta_plugins.data.downloads import DEMO_HINT
from tta_plugins.data.images import FileImages, Images, list_by_class
from tta_plugins.errors import UserError


def _helper_file(name: str) -> str:
    return distribution("robustbench").locate_file(f"robustbench/helper_files/{name}").read_text()


@cache
def class_numbers() -> dict[str, int]:
    """Labels come from this map, never from which folders happen to be there."""
    return json.loads(_helper_file("imagenet_class_to_id_map.json"))


@cache
def robustbench_list() -> list[str]:
    return _helper_file("imagenet_test_image_ids.txt").split()


def _resize_and_crop(image: Image.Image) -> Image.Image:
    return vision.center_crop(vision.resize(image.convert("RGB"), [256]), [224, 224])


class ImageNet(Dataset):
    """A domain starts with RobustBench's 5,000 images, in its order, and goes on by file name."""

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        count = cfg.CORRUPTION.NUM_EX
        self._list_is_enough = cfg.CORRUPTION.SUBSET == "first" and 0 < count <= len(robustbench_list())
        self._wants_all = count == -1

    def looks_official(self, images: Images) -> bool:
        return len(images) in (len(robustbench_list()), self.facts.images) and images[0].shape[:2] == self.size

    def _open(self, folder: Path, whole: bool, clean: bool) -> Images:
        names = robustbench_list()
        if whole:
            position = {name: index for index, name in enumerate(names)}
            names = sorted(
                list_by_class(folder, class_numbers())[0], key=lambda name: position.get(name, len(position))
            )
            if self._wants_all and len(names) != self.facts.images:
                raise UserError(f"{folder} holds {len(names)} images, not 50,000. For a part, set CORRUPTION.NUM_EX.")
        labels = [class_numbers()[name.partition("/")[0]] for name in names]
        return FileImages(folder, names, labels, _resize_and_crop if clean else None)

    def corrupted(self, name: str, severity: int) -> Images:
        folder = self.root / "ImageNet-C" / name / str(severity)
        if not folder.is_dir():
            raise UserError(
                f"There is no folder {folder}. ImageNet-C is not downloaded for you: get its archives from "
                "https://zenodo.org/records/2235448 and unpack them as "
                f"{self.root / 'ImageNet-C'}/<corruption>/<severity>/<wnid>/<image>.JPEG.\n{DEMO_HINT}"
            )
        return self._open(folder, not self._list_is_enough, clean=False)

    def _validation_folder(self) -> Path:
        folder = self.clean_dir or self.root / "val"
        if not folder.is_dir():
            raise UserError(
                f"There is no folder {folder}. Get ImageNet's validation set from https://image-net.org and lay it "
                f"out as {folder}/<wnid>/<image>.JPEG, or name its folder in CLEAN_DIR."
            )
        return folder

    def clean(self) -> Images:
        return self._open(self._validation_folder(), not self._list_is_enough, clean=True)

    def source(self) -> Images:
        return self._open(self._validation_folder(), whole=True, clean=True)
