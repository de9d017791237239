"""`torchvision:`, `timm:` and `robustbench:` members, each with its own normalisation."""

import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torchvision
from PIL.Image import Resampling
from torchvision.models import ResNet50_Weights, detection, segmentation

from tta_plugins.data.downloads import DEMO_HINT, Remote, download
from tta_plugins.data.images import IMAGENET_CROP, ResizeCrop, TorchvisionResizeCrop
from tta_plugins.data.registry import DATASETS
from tta_plugins.errors import UserError, choose, explaining
from tta_plugins.models.checkpoints import harmless_extras, load_weights, read_weights, with_checkpoint
from tta_plugins.models.member import Member, Needs
from tta_plugins.models.outputs import NO_DETECTORS
from tta_plugins.models.training_inputs import training_inputs
from tta_plugins.tasks.registry import TASKS
from tta_plugins.tasks.task import Task
from tta_plugins.utils.robustbench import robustbench


def torchvision_names() -> list[str]:
    return [name for kind in (torchvision.models, segmentation) for name in torchvision.models.list_models(kind)]


def torchvision_name(text: str, family: str) -> str:
    """`architecture:TAG`. The tag is required, because the default one changes between releases."""
    typed, _, tag = text.partition(":")
    if typed.lower() in torchvision.models.list_models(detection):
        raise UserError(f"{typed} is a detector. {NO_DETECTORS}")
    architecture = choose("torchvision model", typed, torchvision_names())
    tags = [weights.name for weights in torchvision.models.get_model_weights(architecture)]
    if not tag:
        raise UserError(f"Name the weights, as in torchvision:{architecture}:{tags[0]}. It has {', '.join(tags)}.")
    return f"{architecture}:{choose(f'weights of {architecture}', tag, tags)}"


def torchvision_task(name: str) -> Task:
    return TASKS["segmentation" if hasattr(segmentation, name.partition(":")[0]) else "classification"]


def fetch_torchvision(weights: Any) -> Path:
    """Put the file where torchvision looks for it, with the checks that its own download lacks."""
    path = Path(torch.hub.get_dir(), "checkpoints", weights.url.rpartition("/")[2])
    digest = re.search(r"-([0-9a-f]{8,})\.", path.name)
    remote = Remote(weights.url, f"sha256:{digest[1]}" if digest else "")
    return download(remote, path, read_weights)


def _torchvision_weights(name: str) -> Any:
    architecture, tag = name.split(":")
    return torchvision.models.get_model_weights(architecture)[tag]


def torchvision_resize(name: str) -> tuple[int, ResizeCrop]:
    inputs = _torchvision_weights(name).transforms()
    if not hasattr(inputs, "crop_size"):  # a segmenter's
        return 0, IMAGENET_CROP
    side = inputs.crop_size[0]
    return side, TorchvisionResizeCrop(False, side / inputs.resize_size[0], Resampling[inputs.interpolation.name])


def _as_its_tag_builds_it(architecture: str, weights: Any, saved: Iterable[str]) -> dict[str, Any]:
    """The arguments that torchvision adds only when it loads the weights itself."""
    if hasattr(segmentation, architecture):
        return {"weights_backbone": None, "aux_loss": any("aux_classifier" in key for key in saved)}
    if architecture in ("googlenet", "inception_v3"):
        has_side_heads = any({"aux1", "AuxLogits"} & set(key.split(".")) for key in saved)
        return {"transform_input": True, "init_weights": False, "aux_logits": has_side_heads}
    return {"image_size": weights.meta["min_size"][0]} if architecture.startswith("vit_") else {}


def torchvision_member(name: str, needs: Needs, checkpoint: Path | None) -> Member:
    architecture, weights = name.partition(":")[0], _torchvision_weights(name)
    if checkpoint:
        arguments = _as_its_tag_builds_it(architecture, weights, read_weights(checkpoint))
        if "image_size" in arguments and (size := training_inputs(checkpoint).size):
            arguments["image_size"] = size[0]
        network = torchvision.models.get_model(architecture, num_classes=needs.classes or 1000, **arguments)
        load_weights(network, checkpoint)
    else:
        fetch_torchvision(weights)
        network = torchvision.models.get_model(architecture, weights=weights)
    inputs, side = weights.transforms(), torchvision_resize(name)[0]
    accuracy = weights.meta["_metrics"].get("ImageNet-1K", {}).get("acc@1")
    member = Member(network, inputs.mean, inputs.std, side=side, published=not checkpoint, published_accuracy=accuracy)
    if not side and not checkpoint:  # a published segmenter
        member.training_size, member.class_names = inputs.resize_size[0], list(weights.meta["categories"])
    return member


def timm_names() -> list[str]:
    import timm  # slow to import

    return [*timm.list_pretrained(), *timm.list_models()]


def timm_name(text: str, family: str) -> str:
    return choose("timm model", text, timm_names())


def timm_resize(name: str) -> tuple[int, ResizeCrop]:
    import timm

    if not (inputs := timm.get_pretrained_cfg(name)):
        return 224, IMAGENET_CROP
    resample = Resampling[inputs.interpolation.upper()]
    return inputs.input_size[-1], TorchvisionResizeCrop(inputs.crop_mode == "squash", inputs.crop_pct, resample)


def _timm_arguments(name: str, first_conv: Any, saved: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's first convolution tells whether it is for grey images."""
    suffix = f".{first_conv[0] if isinstance(first_conv, tuple | list) else first_conv}.weight"
    grey = any(f".{key}".endswith(suffix) and value.shape[1:2] == (1,) for key, value in saved.items())
    # timm sets that epsilon only when it loads the weights itself.
    return ({"in_chans": 1} if grey else {}) | ({"bn_eps": 1e-3} if name.partition(".")[0] == "fbnetc_100" else {})


def timm_member(name: str, needs: Needs, checkpoint: Path | None) -> Member:
    import timm

    network: Any
    arguments = {}
    if checkpoint:
        first_conv = getattr(timm.get_pretrained_cfg(name), "first_conv", None)
        arguments = _timm_arguments(name, first_conv, read_weights(checkpoint))
        if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False) and training_inputs(checkpoint).size:
            arguments["img_size"] = training_inputs(checkpoint).size
        load_weights(network := timm.create_model(name, num_classes=needs.classes or None, **arguments), checkpoint)
    else:
        advice = (
            "\nIf its file in Hugging Face's cache is damaged, remove it. Or get model.safetensors from "
            f"https://huggingface.co/timm/{name} and give it as the member's CHECKPOINT.\n{DEMO_HINT}"
        )
        with explaining(f"Cannot load timm:{name}", Exception, advice=advice):  # the hub's errors share no base class
            network = timm.create_model(name, pretrained=True)
    channels = arguments.get("in_chans", network.pretrained_cfg["input_size"][0])
    mean, std = (network.pretrained_cfg[key] for key in ("mean", "std"))
    if channels < len(mean):
        mean, std = [fmean(mean)], [fmean(std)]
    return Member(network, mean, std, side=timm_resize(name)[0], channels=channels, published=not checkpoint)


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


def zoo_member(name: str, needs: Needs, checkpoint: Path | None) -> Member:
    family, cache = needs.family, needs.cache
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
    place = stem if files else "torch's hub cache"
    failure = explaining(f"Cannot load robustbench:{name} from {place}", RuntimeError, OSError, advice=f"\n{DEMO_HINT}")
    with failure, harmless_extras(), warnings.catch_warnings(action="ignore"):
        network = robustbench("utils").load_model(name, str(cache), family, "corruptions")
    # load_model falls back to a non-strict load, which would leave these at random.
    missing = [key for key, _ in network.named_parameters() if files and _bare(key) not in saved]
    if missing:
        raise UserError(f"{stem} lacks {len(missing)} of the network's parameters, such as {missing[0]}.")
    side = next(kind.side for kind in DATASETS.values() if kind.family == family)
    member = Member(network, side=side, published=True, published_accuracy=_ACCURACY.get((family, name)))
    member.outputs.are_probabilities = "CARD_Deck" in name
    return with_checkpoint(member, checkpoint)
