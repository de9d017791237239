"""ImageNet-C and ImageNet's validation set, streamed from their files."""

import json
from functools import cache, partial
from importlib.metadata import distribution
from pathlib import Path

from tta_plugins.data.dataset import CommonCorruptions
from tta_plugins.data.downloads import DEMO_HINT
from tta_plugins.data.images import IMAGENET_CROP, FileImages, Images
from tta_plugins.data.listing import Listing, list_by_class, subfolders
from tta_plugins.errors import UserError
from tta_plugins.utils.imports import require_robustbench

_ARCHIVES = "https://zenodo.org/records/2235448"


def _helper_file(name: str) -> str:
    require_robustbench()
    return distribution("robustbench").locate_file(f"robustbench/helper_files/{name}").read_text()


@cache
def class_numbers() -> dict[str, int]:
    """Labels come from this map, never from which folders happen to be there."""
    return json.loads(_helper_file("imagenet_class_to_id_map.json"))


@cache
def robustbench_list() -> list[str]:
    return _helper_file("imagenet_test_image_ids.txt").split()


def validation_folder(root: Path, clean_dir: Path | None) -> Path:
    """Marsden and Döbler keep it one folder deeper."""
    places = [clean_dir] if clean_dir else [root / "val", root / "imagenet2012" / "val"]
    if not any(map(Path.is_dir, places)):
        raise UserError(
            f"There is no folder {places[0]}. Get ImageNet's validation set from https://image-net.org and lay it "
            f"out as {places[0]}/<wnid>/<image>.JPEG, or name its folder in CLEAN_DIR."
        )
    return next(filter(Path.is_dir, places))


class ImageNetC(CommonCorruptions):
    """A domain starts with RobustBench's 5,000 images, in its order, and goes on by file name."""

    name, title, family = "imagenetc", "ImageNet-C", "imagenet"
    classes, images, side = 1000, 50_000, 224
    standard_count, standard_batch = 5000, 64
    implied_keys = {"COTTA.RST": 0.001, "COTTA.AP": 0.1, "COTTA.LOSS": "symmetric"}
    # On RobustBench's 5,000 images.
    alexnet_errors = (
        0.88160, 0.88832, 0.91724, 0.82204, 0.83080, 0.78724, 0.79572, 0.86800,
        0.83148, 0.82364, 0.55848, 0.85432, 0.64804, 0.71856, 0.60680,
    )  # fmt: skip

    @property
    def class_names(self) -> list[str]:
        return sorted(class_numbers(), key=class_numbers().__getitem__)

    @property
    def source_is_in_stream(self) -> bool:
        return True

    @property
    def _list_is_enough(self) -> bool:
        return self.request.takes_first and 0 < self.request.count <= self.standard_count

    @classmethod
    def downloads(cls) -> list[str]:
        clean = "by hand, for methods that take source images: ImageNet's validation set, from https://image-net.org"
        return [f"by hand: {cls.title}, from {_ARCHIVES}", clean]

    def looks_official(self, images: Images) -> bool:
        return len(images) in (len(robustbench_list()), self.images) and images[0].shape[:2] == self.size

    def _open(self, folder: Path, whole: bool, clean: bool) -> Images:
        names, passed_over = robustbench_list(), list[Path]()
        if class_numbers().keys().isdisjoint(subfolders(folder)):
            raise UserError(
                f"{folder} has no class folders named by WordNet id. Arrange it as <wnid>/<image>.JPEG, such as "
                f"{names[0]}. ImageNet's validation archive unpacks flat; torchvision.datasets.ImageNet sorts it."
            )
        if whole:
            position = {name: index for index, name in enumerate(names)}
            found, _, passed_over = list_by_class(folder, class_numbers())
            names = sorted(found, key=lambda name: position.get(name, len(position)))
            if self.request.count == -1 and len(names) != self.images:
                raise UserError(f"{folder} holds {len(names)} images, not 50,000. For a part, set CORRUPTION.NUM_EX.")
        labels = [class_numbers()[name.partition("/")[0]] for name in names]
        fit = partial(IMAGENET_CROP.apply, self.size) if clean else None
        return FileImages.listed(folder, Listing(names, labels, passed_over), fit)

    def corrupted(self, name: str, severity: int) -> Images:
        home = self.root / self.title
        # The archives are noise.tar, blur.tar and so on, and are often unpacked each into a folder of its name.
        places = [path for path in (home / name / str(severity), *home.glob(f"*/{name}/{severity}")) if path.is_dir()]
        if not places:
            elsewhere = [*self.root.glob(f"{name}/{severity}"), *self.root.glob(f"*/{name}/{severity}")]
            elsewhere += self.root.glob(f"*/*/{name}/{severity}")
            advice = (
                f"There is {elsewhere[0]}: DATA_DIR is the folder above one named {self.title}, so arrange it as"
                if elsewhere
                else f"It is not downloaded for you: get its archives from {_ARCHIVES} and unpack them as"
            )
            raise UserError(
                f"There is no folder {home / name / str(severity)}. {advice} "
                f"{home}/<corruption>/<severity>/<wnid>/<image>.JPEG.\n{DEMO_HINT}"
            )
        if len(places) > 1 and places[0].parents[1] != home:
            raise UserError(f"There are both {places[0]} and {places[1]}. Keep one of them.")
        return self._open(places[0], not self._list_is_enough, clean=False)

    def clean(self) -> Images:
        return self._open(validation_folder(self.root, self.clean_dir), not self._list_is_enough, clean=True)

    def source(self) -> Images:
        return self._open(validation_folder(self.root, self.clean_dir), whole=True, clean=True)
