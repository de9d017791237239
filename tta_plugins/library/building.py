"""`adapt` and `zero_shot`: from a user's models, or from class names, to something to call."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tta_plugins.catalogue import TITLES
from tta_plugins.config import registry
from tta_plugins.config.building import build
from tta_plugins.config.config import Config
from tta_plugins.config.files import PACKAGED_CONFIGS, Layer, find_config, read_layers
from tta_plugins.config.loading import OF_ADAPT, resolve
from tta_plugins.config.peers import RENAMED
from tta_plugins.core.method import Method
from tta_plugins.declarations import Option, argument_defaults, options_of
from tta_plugins.errors import UserError, choose, unknown
from tta_plugins.library import inputs
from tta_plugins.library.adapted import Adapted
from tta_plugins.models.member import Member, Needs
from tta_plugins.models.zero_shot import ENSEMBLES, ONE, Prompts, ensemble, zero_shot_members
from tta_plugins.names import OPTIM_FIELDS, RULES

_IN_PLACE_OF = {
    "DEVICE": "Move the models with .to(device) first, or the method afterwards.",
    "SETTING": "Your own loop is the stream: call reset() where a domain ends.",
    "RNG_SEED": "Call torch.manual_seed.",
    "TEST.BATCH_SIZE": "Your own loop makes the batches.",
}


def _source_batches(source: Iterable[Any], member: Member, with_labels: bool) -> list[Any]:
    """Source batches come as the stream's do, with or without their labels."""
    batches = list(map(inputs.images_and_labels, source))
    if with_labels and any(len(batch) < 2 for batch in batches):
        raise UserError("This method needs the labels of its source images: give batches of (images, labels).")
    images = [batch[0].to(member.std) * member.std + member.mean for batch in batches]
    if not with_labels:
        return images
    return [(each, batch[1].to(each.device)) for each, batch in zip(images, batches, strict=True)]


def _layers(name: str | Path | type[Method]) -> list[tuple[str, Layer]]:
    """A method's name stands for its file in cfgs/methods, if it has one."""
    if isinstance(name, type):
        name = f"python:{name.__module__}:{name.__qualname__}"
    if str(name).lower().endswith((".yaml", ".yml")):
        return read_layers(find_config(name))
    name = registry.standard_name(str(name), also=TITLES)
    if name in TITLES:
        return read_layers(PACKAGED_CONFIGS / "methods" / f"{name}.yaml")
    return [(OF_ADAPT, {"MODEL.ADAPTATION": name})]


def _as_keys(options: dict[str, Any], combine: str | None, window: int) -> Layer:
    """The options in capitals, and the keys that `adapt` has arguments for."""
    keys = {name: value for name, value in options.items() if name.isupper()}
    by_argument: dict[str, tuple[str, Any]] = {}
    if "lr" in options:
        by_argument["OPTIM.LR"] = "lr", Option("lr", low=0).check(options["lr"], "lr")
    if combine:
        by_argument["MODEL.COMBINE"] = "combine", choose("combine", combine, RULES)
    if Option("window", low=1).check(window, "window") > 1:
        by_argument["TEST.WINDOW_LENGTH"] = "window", window
    for key, (argument, value) in by_argument.items():
        if keys.setdefault(key, value) != value:
            raise UserError(f"{argument} and {key} are the same, and are given different values.")
    if "optim" in options and options.keys() & {*OPTIM_FIELDS, "OPTIM.VIT_LR"}:
        raise UserError("Give the optimizer as optim=Optim(...) or by the OPTIM keys, and not both ways.")
    if str(keys.get("TEST.WINDOW_LENGTH", 1)) != "1":
        return {"TEST.BATCH_SIZE": 1, "MODEL.EPISODIC": False} | keys
    return keys


def _require_obeyed(config: Config, keys: Layer) -> None:
    """The others describe a run: its data, its stream, its device and its files."""
    obeyed = {*config.method_keys, "MODEL.MULTI_LABEL", *["TEST.BATCH_SIZE"] * config.schedule.one_by_one}
    for key in keys:
        if RENAMED.get(key, key) not in obeyed:
            raise UserError(f"adapt does not obey the key {key}. {_IN_PLACE_OF.get(key, 'Remove it.')}")


def _arguments(config: Config, members: list[Member], options: dict[str, Any]) -> dict[str, Any]:
    """For the method's constructor, beside those that keys set."""
    kind, given = config.method, {name: value for name, value in options.items() if not name.isupper()}
    defaults = argument_defaults(kind) | {name: each.default for name, each in options_of(kind).items()}
    known = [*defaults, "lr"] if "optim" in defaults else list(defaults)
    for name in given:
        if name not in known:
            raise unknown(f"option of {kind.__name__}", name, known)
        if name in options_of(kind) and (key := options_of(kind)[name].key) in options:
            raise UserError(f"{name} and {key} are the same. Give one of them.")
    if "lr" in given and "optim" in given:
        given["optim"] = replace(given["optim"], lr=given["lr"], vit_lr=0.0)
    if "source" in given:
        given["source"] = _source_batches(given["source"], members[0], kind.needs_source_labels)
    elif kind.needs_source(defaults | config.method_arguments() | given):
        others = [f" Or choose {name}, which needs none." for name in list(kind.variants)[:1]]
        raise UserError(f"{kind.__name__} needs clean images: give source=batches.{''.join(others)}")
    heads = [layer for layer in members[0].modules() if isinstance(layer, nn.Linear)]
    if heads:
        given.setdefault("num_classes", max(2, heads[-1].out_features))
    return given


def adapt(
    models: inputs.Models,
    name: str | Path | type[Method] = "clesp_plus",
    *,
    normalised: inputs.Normalisation | None = None,
    combine: str | None = None,
    window: int = 1,
    multi_label: bool = False,
    **options: Any,
) -> Adapted:
    """Adapt copies of one model, or of several, to the images that they meet. It needs no labels.

    Args:
        models: A classifier or a segmenter, or a list of them. The copies lie on the same device.
        name: A method's name or class, or a config file, of which only the method and its keys are taken.
        normalised: The (mean, std) by which the batches, and so the models' inputs, are already normalised.
            Without it they are in [0, 1].
        combine: How several models' outputs become one: "mean_logit", "mean_prob" or "vote".
        window: For images that come one at a time: judge each together with the last few.
        multi_label: Whether each output has a sigmoid of its own. A model that ends in one, or whose config says so,
            needs no telling.
        options: The method's own arguments, `lr`, and config keys in capitals, such as `MIXED_PRECISION=True`.
            A key that has no meaning outside a run, such as `SETTING` or `DEVICE`, is refused. CLESP+ takes
            `encoder`, a frozen network whose features correct the answers: `hf:NAME`, `timm:NAME`, or a module from
            images in [0, 1] to features.

    Returns:
        A module to call with each batch. It also has `predict`, `health`, `compare`, `export` and `reset`.

    Example:
        >>> method = adapt(model, "tent", lr=1e-4)
        >>> logits = method(images)
    """
    originals = inputs.as_list(models)
    keys = _as_keys(options, combine, window)
    config = resolve([*_layers(name), (OF_ADAPT, keys)])
    _require_obeyed(config, {key: value for key, value in keys.items() if key in options})
    with torch.inference_mode(False):
        members = [inputs.copy_as_member(model, normalised) for model in originals]
        for member in members:
            member.outputs.are_multi_label = multi_label or config["MODEL.MULTI_LABEL"]
        method, unadapted = build(config, members, _arguments(config, members, options))
        set_ups = list(map(inputs.set_up_of, originals))
        return Adapted(method, unadapted, config.schedule, set_ups, inputs.are_several(models))


def zero_shot(name: str, classes: Iterable[str], prompts: str | Sequence[str] | Mapping[str, Any] = ONE) -> Member:
    """A classifier made from class names alone, by a vision-language model such as CLIP or SigLIP.

    Args:
        name: The model, as `hf:NAME` or `open_clip:ARCH:WEIGHTS`.
        classes: Two names or more.
        prompts: A template with {} for the name, a list of templates, "ensemble", "seven", or sentences by class name.

    Returns:
        A member that takes images in [0, 1] of any size, and gives one logit per class name.
    """
    from tta_plugins.models.providers import load_member, parse_member

    names = list(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else []
    if len(names) < 2 or not all(isinstance(each, str) and each.strip() for each in names):
        raise UserError("classes must be a list of two names or more, such as ['cat', 'dog'].")
    if not isinstance(name, str) or name.partition(":")[0].lower() not in ("hf", "open_clip"):
        raise UserError(f"Name the model as hf:NAME or open_clip:ARCH:WEIGHTS; not {name!r}.")
    if isinstance(prompts, str):
        prompts = ensemble(prompts) if prompts in ENSEMBLES else [prompts]
    chosen = Prompts((), prompts) if isinstance(prompts, Mapping) else Prompts(list(prompts))
    member = load_member(parse_member(name, ""), Needs(len(names), Path(), None, lambda: names, lambda: chosen))
    if not zero_shot_members(member):
        raise UserError(f"{name} is neither a CLIP nor a SigLIP model.")
    return member
