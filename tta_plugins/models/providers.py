"""From an item of `MODEL.MEMBERS` to a member. A provider is one entry of `PROVIDERS`; nothing else tests its name."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tta_plugins.data.demo import Demo
from tta_plugins.data.images import CENTRE_CROP, IMAGENET_CROP, ResizeCrop
from tta_plugins.errors import UserError, choose, first_line, unknown
from tta_plugins.models import cifar, demo, domainnet, hubs, huggingface, towers
from tta_plugins.models.checkpoints import classes_in, load_weights, read_weights
from tta_plugins.models.member import Member, for_unit_range
from tta_plugins.models.zero_shot import Prompts, Towers, zero_shot_member
from tta_plugins.utils.files import user_path
from tta_plugins.utils.imports import import_object


@dataclass(frozen=True)
class Needs:
    """What a run tells a provider's builder."""

    classes: int  # 0 where the data does not tell
    cache: Path  # for downloads
    weights_dir: Path | None = None
    class_names: Callable[[], list[str]] = list  # in the order of the labels
    prompts: Callable[[], Prompts] = Prompts
    device: torch.device = torch.device("cpu")  # for encoding those
    segments: bool = False


@dataclass(frozen=True)
class Provider:
    prefix: str
    usage: Iterable[str]  # what `list` shows after the prefix
    standard_name: Callable[[str, str], str]  # from the name as typed and the data set's family; it loads nothing
    build: Callable[["MemberSpec", Needs], Member]
    # The size of its training images, where the name alone tells, and the resize and crop of its own evaluation.
    framing: Callable[[str], tuple[int, ResizeCrop]] = lambda name: (0, IMAGENET_CROP)
    frames_all_photos: bool = False  # or else a user's own are only cropped to a square
    file_stem: Callable[[str, int], str] | None = None  # in MODEL.WEIGHTS_DIR, by name and class count
    is_users_code: bool = False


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


def _with_checkpoint(member: Member, checkpoint: Path | None) -> Member:
    if checkpoint:
        load_weights(member.network, checkpoint)
        member.published = False
    return member


def _own_member(spec: MemberSpec, needs: Needs) -> Member:
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # so that even weights left at random are the same in each run
            network = import_object(spec.name)()
    except Exception as error:  # the user's own code
        raise UserError(f"{spec.title} failed: {type(error).__name__}: {first_line(error)}") from error
    if not isinstance(network, nn.Module):
        raise UserError(f"{spec.title} must return a torch.nn.Module, not {type(network).__name__}.")
    return _with_checkpoint(Member(network), spec.checkpoint)


def _importable(name: str, family: str) -> str:
    import_object(name)
    return name


def _cifar_member(spec: MemberSpec, needs: Needs) -> Member:
    classes = needs.classes or 10
    in_folder = needs.weights_dir and needs.weights_dir / f"{cifar.file_stem(spec.name, classes)}.pt"
    return cifar.cifar_member(spec.name, classes, needs.cache / "cifar", spec.checkpoint or in_folder)


def _zero_shot(load: Callable[[str], Towers], spec: MemberSpec, needs: Needs) -> Member:
    member = zero_shot_member(partial(load, spec.name), needs.class_names(), needs.prompts(), needs.device)
    return _with_checkpoint(member, spec.checkpoint)


def _hf_member(spec: MemberSpec, needs: Needs) -> Member:
    if needs.segments:
        return huggingface.hf_member(spec.name, needs.classes, spec.checkpoint, segments=True)
    has_trained_head = spec.checkpoint and not any("image_tower." in key for key in read_weights(spec.checkpoint))
    if towers.is_vision_language(spec.name) and not has_trained_head:
        return _zero_shot(towers.hf_towers, spec, needs)
    return huggingface.hf_member(spec.name, needs.classes, spec.checkpoint)


_ENTRIES = [
    Provider(
        "cifar",
        cifar.PUBLISHED,
        lambda name, family: choose("cifar model", name, cifar.PUBLISHED),
        _cifar_member,
        lambda name: (32, IMAGENET_CROP),
        file_stem=cifar.file_stem,
    ),
    Provider(
        "robustbench",
        ["NAME"],
        hubs.zoo_name,
        lambda spec, needs: _with_checkpoint(hubs.zoo_member(spec.name, spec.family, needs.cache), spec.checkpoint),
    ),
    Provider(
        "torchvision",
        ["NAME:WEIGHTS"],
        lambda name, family: hubs.torchvision_name(name),
        lambda spec, needs: hubs.torchvision_member(spec.name, needs.classes, spec.checkpoint),
        hubs.torchvision_framing,
    ),
    Provider(
        "timm",
        ["NAME"],
        lambda name, family: choose("timm model", name, hubs.timm_names()),
        lambda spec, needs: hubs.timm_member(spec.name, needs.classes, spec.checkpoint),
        hubs.timm_framing,
    ),
    Provider(
        "hf",
        ["NAME"],
        lambda name, family: name,
        _hf_member,
        lambda name: huggingface.preprocessing(name)[:2],
        frames_all_photos=True,
    ),
    Provider(
        "open_clip",
        ["ARCH:WEIGHTS"],
        lambda name, family: towers.open_clip_name(name),
        partial(_zero_shot, towers.open_clip_towers),
        lambda name: towers.open_clip_preprocessing(name)[:2],
        frames_all_photos=True,
    ),
    Provider("python", ["MODULE:FACTORY"], _importable, _own_member, is_users_code=True),
    Provider(
        "demo",
        demo.LAYERS,
        lambda name, family: choose("demo model", name, demo.LAYERS),
        lambda spec, needs: demo.demo_member(spec.name, needs.cache / "demo", spec.checkpoint),
        lambda name: (Demo.side, IMAGENET_CROP),
    ),
    Provider(
        "domainnet",
        ["DOMAIN"],
        lambda name, family: choose("domainnet model", name, domainnet.NAMES),
        lambda spec, needs: domainnet.domainnet_member(spec.name, needs.cache / "domainnet126", spec.checkpoint),
        lambda name: (224, IMAGENET_CROP),
    ),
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
    checkpoint = user_path(fields["CHECKPOINT"]) if fields.get("CHECKPOINT") else None
    normalisation = (fields["MEAN"], fields["STD"]) if "MEAN" in fields else None
    return MemberSpec(provider, provider.standard_name(name, family), family, checkpoint, normalisation)


def common_framing(specs: Sequence[MemberSpec], as_published: bool) -> tuple[int, ResizeCrop]:
    """The largest member's size. Members that resize and crop differently get the usual way, as they share a stream."""
    framings = [(spec.provider, *spec.provider.framing(spec.name)) for spec in specs]
    ways = [way if as_published or provider.frames_all_photos else CENTRE_CROP for provider, _, way in framings]
    usual = IMAGENET_CROP if as_published else CENTRE_CROP
    return max(side for _, side, _ in framings), ways[0] if len(set(ways)) == 1 else usual


def load_member(spec: MemberSpec, needs: Needs) -> Member:
    if spec.checkpoint and not needs.classes and not spec.provider.is_users_code:
        needs = replace(needs, classes=classes_in(spec.checkpoint))
    member = spec.provider.build(spec, needs)
    member.name = spec.title
    if spec.normalisation:
        own = member.mean, member.std
        member.set_normalisation(*for_unit_range(*spec.normalisation))
        member.published &= all(
            a.shape == b.shape and a.allclose(b) for a, b in zip(own, (member.mean, member.std), strict=True)
        )
    return member
