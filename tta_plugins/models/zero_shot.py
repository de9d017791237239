"""Zero-shot members: an image tower, and a head that a text tower makes from prompts about the classes."""

import json
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from PIL.Image import Resampling
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.config.files import read_text
from tta_plugins.data.images import ResizeCrop
from tta_plugins.data.listing import in_number_order
from tta_plugins.errors import UserError, explaining
from tta_plugins.models.huggingface import Preprocessing
from tta_plugins.models.member import Frame, Member, Needs
from tta_plugins.names import name_key
from tta_plugins.utils.console import progress
from tta_plugins.utils.files import fingerprint, user_path
from tta_plugins.utils.imports import import_extra

ONE = "a photo of a {}."
# As in `n01440764 tench` or `0: 'tench',`.
_WITH_ID = re.compile(r"(n\d{8}|\d+)[\s:,.;_-]+[\"']?(.*?[^\W\d].*?)[\"']?,?")
ENSEMBLES = {"ensemble": "OPENAI_IMAGENET_TEMPLATES", "seven": "SIMPLE_IMAGENET_TEMPLATES"}  # in open_clip
open_clip_library = partial(import_extra, "open_clip", "clip")


@dataclass(frozen=True)
class Prompts:
    templates: Sequence[str] = (ONE,)  # each with {} for the name
    by_class: Mapping[str, Sequence[str]] = field(default_factory=dict)  # whole sentences

    def __post_init__(self) -> None:
        for template in self.templates:
            if not isinstance(template, str) or "{}" not in template:
                raise UserError(f"The prompt {template!r} has no {{}} for the class's name, as in '{ONE}'")
        for name, texts in self.by_class.items():
            if not isinstance(texts, list | tuple) or not texts or not all(isinstance(text, str) for text in texts):
                raise UserError(f"The prompts of the class {name!r} must be a list of sentences.")
        if not self.templates and not self.by_class:
            raise UserError("There must be at least one prompt.")

    def of(self, name: str) -> list[str]:
        own = {_spaced(key): texts for key, texts in self.by_class.items()}
        if own and name not in own:
            raise UserError(f"The prompts by class have none for {name!r}.")
        return [*(template.replace("{}", name) for template in self.templates), *own.get(name, ())]


def ensemble(name: str) -> list[str]:
    """OpenAI's eighty templates for ImageNet, or the best seven of them."""
    return [template("{}") for template in getattr(open_clip_library(), ENSEMBLES[name])]


def _spaced(name: str) -> str:
    return name.replace("_", " ").strip()


def _imagenet_names(wordnet_ids: Sequence[str]) -> list[str]:
    from timm.data import ImageNetInfo

    known = dict(zip(ImageNetInfo().label_names(), open_clip_library().IMAGENET_CLASSNAMES, strict=True))
    if unknown := [name for name in wordnet_ids if name not in known]:
        raise UserError(f"{unknown[0]} is not one of ImageNet's thousand classes. Give names in CLIP.CLASS_NAMES.")
    return [known[name] for name in wordnet_ids]


def _by_id(names: Sequence[str]) -> dict[str, str]:
    """The names without their numbers or WordNet ids, if each has one of its own before it."""
    found = {match[1]: match[2] for name in names if (match := _WITH_ID.fullmatch(name.strip()))}
    return found if len(found) == len(names) else {}


def readable(names: Sequence[str]) -> list[str]:
    """Folder names as words. ImageNet's WordNet ids get the names that CLIP's authors chose."""
    if len(names) < 2:
        raise UserError("A zero-shot member needs the names of two classes or more, as in CORRUPTION.CLASSES.")
    names = list(_by_id(names).values()) or names
    if all(re.fullmatch(r"n\d{8}", name) for name in names):
        return _imagenet_names(names)
    if strays := [name for name in names if re.search(r"\bn\d{8}\b|^#|^[\[\]{}]$|\t", name)]:
        raise UserError(f"{strays[0]!r} is no class name. Give one for each class, in a config as CLIP.CLASS_NAMES.")
    if all(re.fullmatch(r"(class|label)?[ _-]?\d+", name, re.IGNORECASE) for name in names):
        raise UserError(
            f"The classes are called {names[0]}, {names[1]} and so on, and a zero-shot member needs their names. Give "
            "them in words, in the order of the numbers: in a config, as CLIP.CLASS_NAMES."
        )
    return [_spaced(name) for name in names]


def _by_class(path: str) -> dict[str, list[str]]:
    if not user_path(path).is_file():
        raise UserError(f"CLIP.PROMPT_PATH must name a JSON file of prompts by class name, and there is no '{path}'.")
    with explaining(
        f"{path} does not give each class name a list of prompts", ValueError, AttributeError, RecursionError
    ):
        return dict(json.loads(read_text(user_path(path))).items())


def prompts_of(keys: Mapping[str, Any]) -> Prompts:
    mode = keys["CLIP.PROMPT_MODE"]
    if keys["PEER"] == "marsden" and "cifar" in keys["CORRUPTION.DATASET"] and mode in ("ensemble", "all_prompts"):
        raise UserError(
            f"On CIFAR, Marsden and Döbler's CLIP.PROMPT_MODE {mode} means CLIP's 18 templates for CIFAR, and ours its "
            "80 for ImageNet. Give them in CLIP.PROMPT_TEMPLATE, with CLIP.PROMPT_MODE custom."
        )
    if mode == "custom":
        return Prompts(keys["CLIP.PROMPT_TEMPLATE"])
    if mode in ENSEMBLES:
        return Prompts(ensemble(mode))
    return Prompts(ensemble("ensemble") if mode == "all_prompts" else (), _by_class(keys["CLIP.PROMPT_PATH"]))


def names_of(keys: Mapping[str, Any], classes: Sequence[str]) -> list[str]:
    """In the order of the labels. Names for numbered folders are given in the order of the numbers."""
    given = keys["CLIP.CLASS_NAMES"]
    if not given or not classes:
        return list(given or classes)
    by_id = _by_id(given)
    if by_id.keys() >= set(classes):
        return [by_id[name] for name in classes]
    if any(key.startswith("n") for key in by_id):
        raise UserError(f"CLIP.CLASS_NAMES goes by WordNet ids, and has none for {min(set(classes) - by_id.keys())}.")
    given = [by_id[number] for number in sorted(by_id, key=int)] or given
    if len(given) != len(classes):
        raise UserError(f"CLIP.CLASS_NAMES has {len(given)} names, and the data has {len(classes)} classes.")
    spelled = {name_key(name): name for name in given}
    if spelled.keys() == set(map(name_key, classes)):
        return [spelled[name_key(name)] for name in classes]
    is_as_sorted = not keys["CORRUPTION.CLASSES"] and list(classes) == sorted(classes)
    named = dict(zip(in_number_order(classes) if is_as_sorted else classes, given, strict=True))
    if moved := [own for own, name in named.items() if name_key(own) in spelled.keys() - {name_key(name)}]:
        raise UserError(f"CLIP.CLASS_NAMES is in another order: it calls {moved[0]} '{named[moved[0]]}'.")
    return [named[name] for name in classes]


class TextTower(nn.Module):
    """From tokens to one feature per text."""

    @abstractmethod
    def tokens(self, texts: Sequence[str]) -> Tensor: ...

    @abstractmethod
    def token_embedding(self) -> nn.Module: ...


class ZeroShot(nn.Module):
    """Logit k is `scale` x the cosine between the image's feature and that of class k, plus `bias`.

    The text tower is left out, as only prompt tuning needs it again.
    """

    def __init__(
        self,
        image_tower: nn.Module,
        text_features: Tensor,
        scale: float,
        bias: float,
        names: Sequence[str],
        load_text_tower: Callable[[], TextTower],
    ) -> None:
        super().__init__()
        self.image_tower, self.scale, self.names, self.load_text_tower = image_tower, scale, names, load_text_tower
        self.head = nn.Linear(text_features.shape[1], len(text_features), device="meta")
        # Buffers, so that no method trains them. The weights follow from the prompts, and are not saved.
        del self.head.weight, self.head.bias
        self.head.register_buffer("weight", scale * text_features, persistent=False)
        self.head.register_buffer("bias", torch.full((len(text_features),), bias))

    @property
    def text_features(self) -> Tensor:
        return self.head.weight / self.scale

    def forward(self, images: Tensor) -> Tensor:
        features = F.normalize(self.image_tower(images).to(self.head.weight.dtype))
        with torch.autocast(images.device.type, enabled=False):  # 16 bits are too few for cosines x 100
            return self.head(features)


def zero_shot_members(model: nn.Module) -> list[Member]:
    return [part for part in model.modules() if isinstance(part, Member) and isinstance(part.network, ZeroShot)]


def require_zero_shot(model: nn.Module) -> ZeroShot:
    for part in model.modules():
        if isinstance(part, ZeroShot):
            return part
    raise UserError(
        "This method needs a vision-language member, which has a text tower, such as "
        "hf:google/siglip-base-patch16-224 or open_clip:ViT-B-16:openai."
    )


_TEXTS_AT_ONCE = 256


class Towers(NamedTuple):
    image: nn.Module
    text: TextTower
    scale: float
    bias: float
    preprocessing: Preprocessing
    published: bool


def frame_of(shape: Sequence[int], resize_crop: ResizeCrop) -> Frame:
    return Frame(shape[0], shape[1], resize_crop.squash, resize_crop.kept, resize_crop.resample == Resampling.BICUBIC)


@torch.no_grad()
def _text_features(tower: TextTower, by_class: list[list[str]], device: torch.device) -> Tensor:
    """For each class, the mean direction of its prompts' unit features."""
    texts, features = [text for own in by_class for text in own], []
    tower.to(device)
    with progress(len(texts), desc="prompts", unit="text") as bar, torch.autocast(device.type, enabled=False):
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            features.append(F.normalize(tower(tower.tokens(texts[start : start + _TEXTS_AT_ONCE]).to(device))).cpu())
            bar.update(len(features[-1]))
    return F.normalize(torch.stack([own.mean(0) for own in torch.cat(features).split(list(map(len, by_class)))]))


def _text_tower(load: Callable[[], Towers]) -> TextTower:
    return load().text.eval()


def zero_shot_member(load: Callable[[], Towers], needs: Needs) -> Member:
    names, prompts = readable(needs.class_names()), needs.prompts()
    by_class = [prompts.of(name) for name in names]
    towers = load()
    text_weights = fingerprint(*(weight.detach().numpy().tobytes() for weight in towers.text.parameters()))
    features = _text_features(towers.text.eval(), by_class, needs.device)
    network = ZeroShot(towers.image, features, towers.scale, towers.bias, names, partial(_text_tower, load))
    side, resize_crop, mean, std = towers.preprocessing
    member = Member(network, mean, std, side=side, head="head", published=towers.published)
    member.frame = frame_of((side, side), resize_crop)
    # These stand for the text features, whose last digits differ from one machine to the next.
    member.prompts_hash = fingerprint(by_class)
    member.marks += [text_weights, str(towers.scale)]
    return member
