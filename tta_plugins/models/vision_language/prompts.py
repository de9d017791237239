"""The sentences that stand for each class."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tta_plugins.errors import UserError

ONE = "a photo of a {}."
ENSEMBLES = {"ensemble": "OPENAI_IMAGENET_TEMPLATES", "seven": "SIMPLE_IMAGENET_TEMPLATES"}  # in open_clip


def open_clip_library() -> Any:
    try:
        import open_clip
    except ImportError as error:
        raise UserError('This needs open_clip: install our extra, pip install ".[clip]".') from error
    return open_clip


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


def readable(names: Sequence[str]) -> list[str]:
    """Folder names as words. ImageNet's WordNet ids get the names that CLIP's authors chose."""
    if len(names) < 2:
        raise UserError("A zero-shot member needs the names of two classes or more, as in CORRUPTION.CLASSES.")
    if all(re.fullmatch(r"n\d{8}", name) for name in names):
        return _imagenet_names(names)
    if all(re.fullmatch(r"(class|label)?[ _-]?\d+", name, re.IGNORECASE) for name in names):
        raise UserError(
            f"The classes are called {names[0]}, {names[1]} and so on, and a zero-shot member needs their names. Give "
            "them in words, in the order of the numbers: in a config, as CLIP.CLASS_NAMES."
        )
    return [_spaced(name) for name in names]
