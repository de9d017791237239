"""The `CLIP` keys, as what a zero-shot member is built from."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tta_plugins.config.reading import read_text
from tta_plugins.data.listing import in_number_order
from tta_plugins.errors import UserError, first_line
from tta_plugins.models.vision_language.prompts import ENSEMBLES, Prompts, ensemble
from tta_plugins.utils.files import user_path


def _by_class(path: str) -> dict[str, list[str]]:
    if not user_path(path).is_file():
        raise UserError(f"CLIP.PROMPT_PATH must name a JSON file of prompts by class name, and there is no '{path}'.")
    try:
        return dict(json.loads(read_text(user_path(path))).items())
    except (ValueError, AttributeError, RecursionError) as error:
        raise UserError(f"{path} does not give each class name a list of prompts: {first_line(error)}") from error


def prompts_of(keys: Mapping[str, Any]) -> Prompts:
    mode = keys["CLIP.PROMPT_MODE"]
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
    if len(given) != len(classes):
        raise UserError(f"CLIP.CLASS_NAMES has {len(given)} names, and the data has {len(classes)} classes.")
    named = dict(zip(classes if keys["CORRUPTION.CLASSES"] else _numbers_in_order(classes), given, strict=True))
    return [named[name] for name in classes]


def _numbers_in_order(classes: Sequence[str]) -> Sequence[str]:
    return in_number_order(classes) if list(classes) == sorted(classes) else classes
