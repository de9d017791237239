"""From a model's two towers, class names and prompts to a member."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from PIL.Image import Resampling
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.data.images import Framing
from tta_plugins.models.frames import Frame
from tta_plugins.models.member import Member
from tta_plugins.models.processors import Preprocessing
from tta_plugins.models.vision_language.classifier import TextTower, ZeroShot
from tta_plugins.models.vision_language.prompts import Prompts, readable
from tta_plugins.utils.console import progress
from tta_plugins.utils.files import fingerprint

_TEXTS_AT_ONCE = 256


class Towers(NamedTuple):
    image: nn.Module
    text: TextTower
    scale: float
    bias: float
    preprocessing: Preprocessing
    published: bool


def frame_of(size: tuple[int, int], framing: Framing) -> Frame:
    """`size` is the width and the height."""
    return Frame(size[1], size[0], framing.squash, framing.kept, framing.resample == Resampling.BICUBIC)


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


def zero_shot_member(
    load: Callable[[], Towers], class_names: Sequence[str], prompts: Prompts, device: torch.device
) -> Member:
    names = readable(class_names)
    by_class = [prompts.of(name) for name in names]
    towers = load()
    text_weights = fingerprint(*(weight.detach().numpy().tobytes() for weight in towers.text.parameters()))
    features = _text_features(towers.text.eval(), by_class, device)
    network = ZeroShot(towers.image, features, towers.scale, towers.bias, names, partial(_text_tower, load))
    side, framing, mean, std = towers.preprocessing
    member = Member(network, mean, std, side=side, head="head", published=towers.published)
    member.frame = frame_of((side, side), framing)
    # These stand for the text features, whose last digits differ from one machine to the next.
    member.prompts_hash = fingerprint(by_class)
    member.marks += [text_weights, str(towers.scale)]
    return member
