"""From an item of `MODEL.MEMBERS` to a member. A provider is one entry of `PROVIDERS`; nothing else tests its name."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tta_plugins.data.demo import Demo
from tta_plugins.data.images import CENTRE_CROP, IMAGENET_CROP, ResizeCrop
from tta_plugins.errors import UserError, choose, first_line, unknown
from tta_plugins.models import cifar, demo, domainnet, hubs
from tta_plugins.models.checkpoints import classes_in, with_checkpoint
from tta_plugins.models.huggingface import Preprocessing, hf_task, preprocessing
from tta_plugins.models.member import Member, Needs, for_unit_range
from tta_plugins.models.towers import any_hf_member, open_clip_member, open_clip_name, open_clip_preprocessing
from tta_plugins.models.training_inputs import training_inputs
from tta_plugins.tasks.task import Task
from tta_plugins.utils.files import user_path
from tta_plugins.utils.imports import import_object


@dataclass(frozen=True)
class Provider:
    prefix: str
    usage: Iterable[str]  # what `list` shows after the prefix
    standard_name: Callable[[str, str], str]  # from the name as typed and the data set's family; it loads nothing
    build: Callable[[str, Needs, Path | None], Member]  # from the standard name, and any checkpoint
    # The size of its training images, where the name alone tells, and the resize and crop of its own evaluation.
    resize: Callable[[str], tuple[int, ResizeCrop] | Preprocessing] = lambda name: (0, IMAGENET_CROP)
    file_stem: Callable[[str, int], str] | None = None  # in MODEL.WEIGHTS_DIR, by name and class count
    is_users_code: bool = False
    task: Callable[[str], Task | None] = lambda name: None  # where the name tells it


@dataclass(frozen=True)
class MemberSpec:
    provider: Provider
    name: str
    family: str  # of the data set, whose zoo a RobustBench name is from
    checkpoint: Path | None
    normalisation: tuple[list[float], list[float]] | None

    @property
    def title(self) -> str:
        return f"{self.provider.prefix}:{self.name}"


def _own_member(name: str, needs: Needs, checkpoint: Path | None) -> Member:
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # so that even weights left at random are the same in each run
            network = import_object(name)()
    except Exception as error:  # the user's own code
        raise UserError(f"python:{name} failed: {type(error).__name__}: {first_line(error)}") from error
    if not isinstance(network, nn.Module):
        raise UserError(f"python:{name} must return a torch.nn.Module, not {type(network).__name__}.")
    return with_checkpoint(Member(network), checkpoint)


def _importable(name: str, family: str) -> str:
    import_object(name)
    return name


def _cifar_member(name: str, needs: Needs, checkpoint: Path | None) -> Member:
    classes = needs.classes or 10
    in_folder = needs.weights_dir and needs.weights_dir / f"{cifar.file_stem(name, classes)}.pt"
    return cifar.cifar_member(name, classes, needs.cache / "cifar", checkpoint or in_folder)


def _demo_member(name: str, needs: Needs, checkpoint: Path | None) -> Member:
    return demo.demo_member(name, needs.cache / "demo", checkpoint)


def _listed(prefix: str, names: Iterable[str], build: Any, side: int, **more: Any) -> Provider:
    """One of a few networks, all for images of one size."""
    standard_name = partial(choose, f"{prefix} model", known=names)
    return Provider(prefix, names, lambda name, _: standard_name(name), build, lambda _: (side, IMAGENET_CROP), **more)


_ENTRIES = [
    _listed("cifar", cifar.PUBLISHED, _cifar_member, 32, file_stem=cifar.file_stem),
    Provider("robustbench", ["NAME"], hubs.zoo_name, hubs.zoo_member),
    Provider(
        "torchvision",
        ["NAME:WEIGHTS"],
        hubs.torchvision_name,
        hubs.torchvision_member,
        hubs.torchvision_resize,
        task=hubs.torchvision_task,
    ),
    Provider("timm", ["NAME"], hubs.timm_name, hubs.timm_member, hubs.timm_resize),
    Provider("hf", ["NAME"], lambda name, _: name, any_hf_member, preprocessing, task=hf_task),
    Provider("open_clip", ["ARCH:WEIGHTS"], open_clip_name, open_clip_member, open_clip_preprocessing),
    Provider("python", ["MODULE:FACTORY"], _importable, _own_member, is_users_code=True),
    _listed("demo", demo.LAYERS, _demo_member, Demo.side),
    _listed("domainnet", domainnet.NAMES, domainnet.domainnet_member, 224),
]
PROVIDERS = {provider.prefix: provider for provider in _ENTRIES}


def _with_provider(bare: str, family: str, tag: str) -> str:
    """A bare name, as in the peers' files."""
    if family == "domainnet":
        return f"domainnet:{bare}"
    meanings = {name: f"robustbench:{name}" for name in hubs.zoo(family)}
    if family in ("imagenet", ""):
        meanings = {name: f"timm:{name}" for name in hubs.timm_names()} | meanings
        meanings |= {name: f"torchvision:{name}:{tag}" for name in hubs.torchvision_names()}
    if bare in meanings:
        return meanings[bare]
    if bare.lower() in cifar.PUBLISHED:
        raise unknown("model", bare, [f"cifar:{bare.lower()}"])
    return meanings[choose("model", bare, meanings)]


def parse_member(item: str | dict[str, Any], family: str, tag: str = "IMAGENET1K_V1") -> MemberSpec:
    """Checks the name, and loads nothing. `tag` names the weights of a bare torchvision name."""
    fields: dict[str, Any] = item if isinstance(item, dict) else {"ARCH": item}
    text = fields["ARCH"] if ":" in fields["ARCH"] else _with_provider(fields["ARCH"], family, tag)
    typed, _, name = text.partition(":")
    provider = PROVIDERS[choose("kind of member", typed, PROVIDERS)]
    name = provider.standard_name(name, family)
    checkpoint = user_path(fields["CHECKPOINT"]) if fields.get("CHECKPOINT") else None
    normalisation = (fields["MEAN"], fields["STD"]) if "MEAN" in fields else None
    return MemberSpec(provider, name, family, checkpoint, normalisation)


def common_resize(specs: Sequence[MemberSpec], as_published: bool) -> tuple[int, ResizeCrop]:
    """The largest member's size. Members that resize and crop differently get the usual way, as they share a stream."""
    found = [spec.provider.resize(spec.name) for spec in specs]
    # A user's own photographs are only cropped to a square, unless the model comes with its own preprocessing.
    ways = [each[1] if as_published or isinstance(each, Preprocessing) else CENTRE_CROP for each in found]
    usual = IMAGENET_CROP if as_published else CENTRE_CROP
    sizes = [training_inputs(spec.checkpoint).size or each[:1] for spec, each in zip(specs, found, strict=True)]
    return max(map(max, sizes)), ways[0] if len(set(ways)) == 1 else usual


def load_member(spec: MemberSpec, needs: Needs) -> Member:
    if spec.checkpoint and not needs.classes and not spec.provider.is_users_code:
        needs = needs._replace(classes=classes_in(spec.checkpoint))
    trained = training_inputs(spec.checkpoint)
    if spec.checkpoint and needs.classes == 2 and not spec.provider.is_users_code and classes_in(spec.checkpoint) == 1:
        needs = needs._replace(classes=1)  # a single output stands for two classes
    member = spec.provider.build(spec.name, needs._replace(family=spec.family), spec.checkpoint)
    member.name = spec.title
    if trained.size:
        is_square = len(set(trained.size)) == 1
        member.side, member.training_size = max(trained.size), trained.size[0] if is_square else trained.size
        if not is_square and needs.task.resizes_images:
            member.side, member.scaled_to = 0, trained.size
    if normalisation := spec.normalisation or trained.normalisation:
        own = member.mean, member.std
        member.set_normalisation(*for_unit_range(*normalisation))
        member.published &= all(
            a.shape == b.shape and a.allclose(b) for a, b in zip(own, (member.mean, member.std), strict=True)
        )
    return member
