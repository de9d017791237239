"""ImageNet-C, ImageNet's natural shifts and DomainNet-126, laid out as in Marsden and Döbler's framework."""

import json
import re
import warnings
from collections.abc import Mapping
from functools import cache, partial
from importlib.metadata import distribution
from pathlib import Path, PurePath
from typing import Any, ClassVar

import numpy as np

from tta_plugins.data.dataset import LISTED_CLASSES, CommonCorruptions, Dataset, Request
from tta_plugins.data.downloads import DEMO_HINT
from tta_plugins.data.images import IMAGENET_CROP, FileImages, Images, TorchvisionResizeCrop
from tta_plugins.data.listing import list_by_class, subfolders
from tta_plugins.errors import UserError, choose
from tta_plugins.utils.robustbench import require_robustbench

_ARCHIVES = "https://zenodo.org/records/2235448"
_VALIDATION = "ImageNet's validation set, from https://image-net.org"


def _helper_file(name: str) -> str:
    require_robustbench()
    return distribution("robustbench").locate_file(f"robustbench/helper_files/{name}").read_text()


@cache
def wordnet_ids() -> list[str]:
    """In the order of the labels. Those come from this map, never from which folders happen to be there."""
    numbers = json.loads(_helper_file("imagenet_class_to_id_map.json"))
    return sorted(numbers, key=numbers.__getitem__)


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
    downloads = (f"by hand: {title}, from {_ARCHIVES}", f"by hand, for methods that take source images: {_VALIDATION}")
    # On RobustBench's 5,000 images.
    alexnet_errors = (
        0.88160, 0.88832, 0.91724, 0.82204, 0.83080, 0.78724, 0.79572, 0.86800,
        0.83148, 0.82364, 0.55848, 0.85432, 0.64804, 0.71856, 0.60680,
    )  # fmt: skip

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.class_names, self.source_is_in_stream = wordnet_ids(), True
        self._list_is_enough = request.takes_first and 0 < request.count <= self.standard_count

    def looks_official(self, images: Images) -> bool:
        return len(images) in (len(robustbench_list()), self.images) and images[0].shape[:2] == self.size

    def _open(self, folder: Path, whole: bool, clean: bool) -> Images:
        names, passed_over = robustbench_list(), list[Path]()
        if set(self.class_names).isdisjoint(subfolders(folder)):
            raise UserError(
                f"{folder} has no class folders named by WordNet id. Arrange it as <wnid>/<image>.JPEG, such as "
                f"{names[0]}. ImageNet's validation archive unpacks flat; torchvision.datasets.ImageNet sorts it."
            )
        if whole:
            position = {name: index for index, name in enumerate(names)}
            found, _, passed_over = list_by_class(folder, self.class_names)
            names = sorted(found, key=lambda name: position.get(name, len(position)))
            if self.request.count == -1 and len(names) != self.images:
                raise UserError(f"{folder} holds {len(names)} images, not 50,000. For a part, set CORRUPTION.NUM_EX.")
        numbers = {name: number for number, name in enumerate(self.class_names)}
        labels = [numbers[name.partition("/")[0]] for name in names]
        fit = partial(IMAGENET_CROP.apply, self.size) if clean else None
        return FileImages(folder, names, labels, passed_over, fit)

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


class NaturalShift(Dataset):
    """Photographs in class folders. They come in one fixed random order, so that the first N are a fair sample."""

    published = resizes_as_published = True
    standard_batch = 64
    implied_keys = {**ImageNetC.implied_keys, "ADACONTRAST.CROP": True}
    origin: ClassVar[str]
    layout: ClassVar[str]

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.size = (request.side or 224,) * 2
        self.resize_crop, self.source_is_in_stream = request.resize_crop, False

    def require_folder(self, folder: Path, classes: list[str]) -> None:
        if folder.is_dir() and not set(classes).isdisjoint(subfolders(folder)):
            return
        nearby = [path for depth in range(4) for path in self.root.glob("*/" * depth + classes[0])]
        hint = f" There is a class folder {nearby[0]}." if nearby else ""
        raise UserError(
            f"{folder} is missing, or has no class folders such as {classes[0]}.{hint} {self.title} is not downloaded "
            f"for you: get it from {self.origin} and lay it out as {self.root / self.folder}/{self.layout}."
            f"\n{DEMO_HINT}"
        )

    def in_fixed_order(self, folder: Path, names: list[str], labels: list[int], passed_over: list[Path]) -> Images:
        order = np.argsort(names)[np.random.RandomState(0).permutation(len(names))]
        unused = [path for path in passed_over if path != folder / "README.txt"]
        fit = partial(self.resize_crop.apply, self.size)
        return FileImages(folder, [names[n] for n in order], [labels[n] for n in order], unused, fit)

    def of_our_classes(self, folder: Path) -> Images:
        """From a folder that holds other classes too, by design."""
        names, labels, passed_over = list_by_class(folder, self.class_names)
        ours = [path for path in passed_over if path.relative_to(folder).parts[0] in self.class_names]
        return self.in_fixed_order(folder, names, labels, ours)


class ImageNetShift(NaturalShift):
    family, classes, layout = "imagenet", 1000, "<wnid>/<image>"
    folder_names: ClassVar[list[str]] = []  # of its classes, if those are not their WordNet ids

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.class_mask = [int(number) for number in LISTED_CLASSES.get(self.name, [])] or None
        self.class_names = [wordnet_ids()[number] for number in self.class_mask or range(self.classes)]

    def looks_official(self, images: Images) -> bool:
        return isinstance(images, FileImages) and (images.root != self.root / self.folder or len(images) == self.images)

    def corrupted(self, name: str, severity: int) -> Images:
        folder, names = self.root / self.folder, self.folder_names or self.class_names
        self.require_folder(folder, names)
        return self.in_fixed_order(folder, *list_by_class(folder, names))

    def clean(self) -> Images:
        return self.of_our_classes(validation_folder(self.root, self.clean_dir))


class ImageNetR(ImageNetShift):
    """Hendrycks et al. (2021), "The many faces of robustness"."""

    name, title, folder, corruptions = "imagenetr", "ImageNet-R", "imagenet-r", ("imagenet_r",)
    classes, images, masked_from = 200, 30_000, 1000
    origin = "https://github.com/hendrycks/imagenet-r"
    implied_keys = {**ImageNetShift.implied_keys, "FOA.LAMBDA": 0.2}


class ImageNetA(ImageNetShift):
    """Hendrycks et al. (2021), "Natural adversarial examples"."""

    name, title, folder, corruptions = "imageneta", "ImageNet-A", "imagenet-a", ("imagenet_a",)
    classes, images, masked_from = 200, 7500, 1000
    origin = "https://github.com/hendrycks/natural-adv-examples"


class ImageNetSketch(ImageNetShift):
    """Wang et al. (2019)."""

    name, title, folder = "imagenetsketch", "ImageNet-Sketch", "ImageNet-Sketch/sketch"
    corruptions, images, spellings = ("imagenet_sketch",), 50_889, ("imagenet_k", "imagenet_s")
    origin = "https://github.com/HaohanWang/ImageNet-Sketch"


class ImageNetV2(ImageNetShift):
    """Recht et al. (2019): the matched-frequency set. A folder's name is its label."""

    name, title, folder = "imagenetv2", "ImageNet-V2", "imagenet-v2/imagenetv2-matched-frequency-format-val"
    corruptions, images, layout = ("imagenet_v2",), 10_000, "<0 to 999>/<image>"
    origin = "https://huggingface.co/datasets/vaishaal/ImageNetV2"
    folder_names = [str(number) for number in range(1000)]


# By source domain, as in Marsden and Döbler's framework.
ORDER_FROM = {
    "real": ("clipart", "painting", "sketch"),
    "clipart": ("sketch", "real", "painting"),
    "painting": ("real", "sketch", "clipart"),
    "sketch": ("painting", "clipart", "real"),
}
_LISTED = {"real": 69_622, "clipart": 18_523, "painting": 30_042, "sketch": 24_147}
_LISTS = "https://github.com/DianCh/AdaContrast/tree/master/datasets/domainnet-126"


def _trained_on(item: str | Mapping[str, Any]) -> str:
    """As `domainnet:real` or the file name `best_real_2020.pth` tells."""
    text = item if isinstance(item, str) else f"{item['ARCH']} {PurePath(item.get('CHECKPOINT', '')).name}"
    found = re.findall(rf"(?:^domainnet:|best_)({'|'.join(ORDER_FROM)})", text.lower())
    return found[-1] if found else ""


class DomainNet126(NaturalShift):
    name, title, folder, family = "domainnet126", "DomainNet-126", "DomainNet-126", "domainnet"
    corruptions, other_domains, classes, standard_batch = ORDER_FROM["real"], ("real",), 126, 128
    implied_keys = {**NaturalShift.implied_keys, "CONTRAST.PROJECTION_DIM": 0}
    origin, layout = "https://ai.bu.edu/M3SDA (the cleaned version)", "<domain>/<class>/<image>"
    class_names, official_counts = LISTED_CLASSES[name], sorted(_LISTED[name] for name in corruptions)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.resize_crop = TorchvisionResizeCrop(squash=True, kept=224 / 256)

    @classmethod
    def settled_keys(cls, keys: Mapping[str, Any]) -> dict[str, Any]:
        single = {"ARCH": keys["MODEL.ARCH"], "CHECKPOINT": keys["MODEL.CKPT_PATH"]}
        named = keys["SOURCE.DOMAIN"] or _trained_on((keys["MODEL.MEMBERS"] or [single])[0]) or "real"
        source = choose("SOURCE.DOMAIN", named, ORDER_FROM)
        typed = [] if keys["PEER"] == "marsden" else keys["CORRUPTION.TYPE"]  # that framework ignores the key
        return {"SOURCE.DOMAIN": source, "CORRUPTION.TYPE": typed or list(ORDER_FROM[source])}

    def looks_official(self, images: Images) -> bool:
        return isinstance(images, FileImages) and _LISTED.get(images.root.name) in (len(images), None)

    def _read_list(self, path: Path, domain: str) -> tuple[list[str], list[int]]:
        names, labels, numbers = [], [], {name: number for number, name in enumerate(self.class_names)}
        for line in filter(str.strip, path.read_text(encoding="utf-8-sig", errors="replace").splitlines()):
            found = re.fullmatch(rf"{domain}/(([^/]+)/[^/]+?)\s+([0-9]+)", line.strip())
            if not found or numbers.get(found[2]) != int(found[3]):
                raise UserError(f"{path} is not DomainNet-126's list for {domain}: it has the line {line[:100]!r}.")
            names.append(found[1])
            labels.append(int(found[3]))
        if not names:
            raise UserError(f"{path} is empty. Get it from {_LISTS}.")
        return names, labels

    def corrupted(self, name: str, severity: int) -> Images:
        folder = self.root / self.folder / name
        self.require_folder(folder, self.class_names)
        if name == self.request.source_domain and name in self.request.domains:
            warnings.warn(f"The stream holds {name}, the members' source domain (SOURCE.DOMAIN).", stacklevel=1)
        if (listed := folder.with_name(f"{name}_list.txt")).is_file():
            return self.in_fixed_order(folder, *self._read_list(listed, name), passed_over=[])
        warnings.warn(
            f"There is no {listed}, so every image of the 126 classes is used. Published figures use the lists at "
            f"{_LISTS}, which leave out a few.",
            stacklevel=1,
        )
        return self.of_our_classes(folder)

    def clean(self) -> Images:
        return self.of_our_classes(self.clean_dir) if self.clean_dir else self.domain(self.request.source_domain, 0)
