"""`zero_shot`: from a vision-language model and class names to a classifier."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tta_plugins.errors import UserError
from tta_plugins.models.member import Member
from tta_plugins.models.vision_language.classifier import zero_shot_members
from tta_plugins.models.vision_language.prompts import ENSEMBLES, ONE, Prompts, ensemble

GivenPrompts = str | Sequence[str] | Mapping[str, Sequence[str]]


def _prompts(given: GivenPrompts) -> Prompts:
    if isinstance(given, str):
        return Prompts(ensemble(given) if given in ENSEMBLES else [given])
    return Prompts((), given) if isinstance(given, Mapping) else Prompts(list(given))


def zero_shot(name: str, classes: Iterable[str], prompts: GivenPrompts = ONE) -> Member:
    """Takes images in [0, 1] of any size, and gives one logit per class name. See docs/vision-language.md.

    `prompts` is a template with {} for the name, a list of them, "ensemble", "seven", or sentences by class name.
    """
    from tta_plugins.models.providers import Needs, load_member, parse_member  # slow to import

    names = list(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else []
    if len(names) < 2 or not all(isinstance(each, str) and each.strip() for each in names):
        raise UserError("classes must be a list of two names or more, such as ['cat', 'dog'].")
    if len(set(names)) < len(names):
        raise UserError("classes names a class twice.")
    if not isinstance(name, str) or name.partition(":")[0].lower() not in ("hf", "open_clip"):
        raise UserError(f"Name the model as hf:NAME or open_clip:ARCH:WEIGHTS; not {name!r}.")
    chosen = _prompts(prompts)
    member = load_member(parse_member(name, ""), Needs(len(names), Path(), None, lambda: names, lambda: chosen))
    if not zero_shot_members(member):
        raise UserError(f"{name} is neither a CLIP nor a SigLIP model.")
    return member
