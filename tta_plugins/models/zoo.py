"""`robustbench:` members: RobustBench's `load_model`, with the checks that it lacks."""

import re
import warnings
from pathlib import Path
from typing import Any

from torchvision.models import ResNet50_Weights

from tta_plugins.data.downloads import DEMO_HINT, Remote, download
from tta_plugins.data.registry import DATASETS
from tta_plugins.errors import UserError, choose, first_line
from tta_plugins.models.checkpoints import harmless_extras, read_weights
from tta_plugins.models.hubs import fetch_torchvision
from tta_plugins.models.member import Member
from tta_plugins.utils.imports import robustbench

DRIVE = "https://drive.usercontent.google.com/download?id={}&export=download&confirm=t"
# The clean accuracies on RobustBench's leaderboard of the models that the adaptation literature uses.
_ACCURACY = {
    ("cifar10", "Standard"): 94.78,
    ("cifar10", "Hendrycks2020AugMix_WRN"): 95.08,
    ("cifar10", "Hendrycks2020AugMix_ResNeXt"): 95.83,
    ("cifar100", "Hendrycks2020AugMix_WRN"): 76.28,
    ("cifar100", "Hendrycks2020AugMix_ResNeXt"): 78.90,
    ("imagenet", "Standard_R50"): 76.72,
    ("imagenet", "Hendrycks2020AugMix"): 77.34,
    ("imagenet", "Hendrycks2020Many"): 76.86,
}


def zoo(family: str) -> dict[str, Any]:
    if family not in ("cifar10", "cifar100", "imagenet"):
        return {}
    enums = robustbench("model_zoo.enums")
    return robustbench("model_zoo").model_dicts[enums.BenchmarkDataset(family)][enums.ThreatModel.corruptions]


def zoo_name(typed: str, family: str) -> str:
    if not zoo(family):
        raise UserError("A robustbench: member needs CIFAR-10-C, CIFAR-100-C or ImageNet-C; each has its own zoo.")
    return choose("robustbench model", typed, zoo(family))


def _bare(key: str) -> str:
    return re.sub(r"module\.|model\.|^models\.\d+\.", "", key)


def zoo_member(name: str, family: str, cache: Path) -> Member:
    if name == "Standard_R50":
        fetch_torchvision(ResNet50_Weights.IMAGENET1K_V1)
    ids = zoo(family)[name]["gdrive_id"] or []  # none: the model comes through torch's own hub cache
    stem = cache / family / "corruptions" / f"{name}.pt"
    files = {stem: ids} if isinstance(ids, str) else {Path(f"{stem}_m{n}.pt"): one for n, one in enumerate(ids)}
    saved = {
        _bare(key)
        for path, drive_id in files.items()
        for key in read_weights(download(Remote(DRIVE.format(drive_id)), path, read_weights))
    }
    try:
        with harmless_extras(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            network = robustbench("utils").load_model(name, str(cache), family, "corruptions")
    except (RuntimeError, OSError) as error:
        place = stem if files else "torch's hub cache"
        raise UserError(f"Cannot load robustbench:{name} from {place}: {first_line(error)}\n{DEMO_HINT}") from error
    # load_model falls back to a non-strict load, which would leave these at random.
    missing = [key for key, _ in network.named_parameters() if files and _bare(key) not in saved]
    if missing:
        raise UserError(f"{stem} lacks {len(missing)} of the network's parameters, such as {missing[0]}.")
    return Member(
        network,
        side=next(kind.side for kind in DATASETS.values() if kind.family == family),
        published=True,
        published_accuracy=_ACCURACY.get((family, name)),
        gives_probabilities="CARD_Deck" in name,
    )
