"""`adapt` and `zero_shot`: from a user's models, or from class names, to something to call."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tta_plugins.config import registry
from tta_plugins.config.files import PACKAGED_CONFIGS, Layer, find_config, read_layers
from tta_plugins.config.loading import Config, build, resolve
from tta_plugins.core.method import Method
from tta_plugins.declarations import Option, argument_defaults, options_of, titles
from tta_plugins.errors import UserError, choose, unknown
from tta_plugins.library import inputs
from tta_plugins.library.adapted import Adapted
from tta_plugins.models.member import Member, Needs
from tta_plugins.models.zero_shot import ENSEMBLES, ONE, Prompts, ensemble, zero_shot_members
from tta_plugins.names import RULES


def _source_batches(source: Iterable[Any], members: list[Member], with_labels: bool) -> list[Any]:
    """Source batches come as the stream's do, with or without their labels."""
    member = members[0]
    batches = list(map(inputs.images_and_labels, source))
    if with_labels and any(len(batch) < 2 for batch in batches):
        raise UserError("This method needs the labels of its source images: give batches of (images, labels).")
    images = [batch[0].to(member.std) * member.std + member.mean for batch in batches]
    if images:
        inputs.look_at(members, images[0])  # a constructor that takes these already runs the members
    return [(x, batch[1].to(x.device)) for x, batch in zip(images, batches, strict=True)] if with_labels else images


def _layers(name: str | Path | type[Method]) -> list[tuple[str, Layer]]:
    """A method's name stands for its file in cfgs/methods, if it has one."""
    if isinstance(name, type):
        name = f"python:{name.__module__}:{name.__qualname__}"
    if str(name).lower().endswith((".yaml", ".yml")):
        return read_layers(find_config(name))
    name = registry.standard_name(str(name), also=titles())
    if name in titles():
        return read_layers(PACKAGED_CONFIGS / "methods" / f"{name}.yaml")
    return [("adapt", {"MODEL.ADAPTATION": name})]


def _take_keys(options: dict[str, Any], combine: str | None, window: int) -> Layer:
    """Remove from `options` those that are config keys, and return them with the keys that `adapt` has names for."""
    keys = {name: options.pop(name) for name in list(options) if name.isupper()}
    if "lr" in options:
        keys["OPTIM.LR"] = Option("lr", low=0).check(options["lr"], "lr")
    if combine:
        keys["MODEL.COMBINE"] = choose("combine", combine, RULES)
    if Option("window", low=1).check(window, "window") > 1:
        keys |= {"TEST.WINDOW_LENGTH": window, "TEST.BATCH_SIZE": 1, "MODEL.EPISODIC": False}
    return keys


def _arguments(config: Config, members: list[Member], options: dict[str, Any]) -> dict[str, Any]:
    kind = config.method
    defaults = argument_defaults(kind) | {name: each.default for name, each in options_of(kind).items()}
    known = [*defaults, *(["lr"] if "optim" in defaults else [])]
    for name in options:
        if name not in known:
            raise unknown(f"option of {kind.__name__}", name, known)
    if "lr" in options and "optim" in options:
        options["optim"] = replace(options["optim"], lr=options["lr"], vit_lr=0.0)
    if "source" in options:
        options["source"] = _source_batches(options["source"], members, kind.needs_source_labels)
    elif kind.needs_source(defaults | config.method_arguments() | options):
        advice = " Or choose eta, which needs none." if "fisher_alpha" in defaults else ""
        raise UserError(f"{kind.__name__} needs clean images: give source=batches.{advice}")
    if heads := [layer for layer in members[0].modules() if isinstance(layer, nn.Linear)]:
        options.setdefault("num_classes", heads[-1].out_features)
    return options


def adapt(
    models: inputs.Models,
    name: str | Path | type[Method] = "clesp_plus",
    *,
    normalised: inputs.Normalisation | None = None,
    combine: str | None = None,
    window: int = 1,
    **options: Any,
) -> Adapted:
    """The method of that name, class or config file, on copies of one model or of several. See docs/howto/library.md.

    `normalised` is the (mean, std) by which the batches, and so the models' inputs, are already normalised;
    without it they are in [0, 1]. With a `window`, single images are judged together with the last few.
    `options` are the method's own arguments, `lr`, and config keys in capitals.
    """
    originals = inputs.as_list(models)
    config = resolve([*_layers(name), ("adapt", _take_keys(options, combine, window))])
    with torch.inference_mode(False):
        members = [inputs.copy_as_member(model, normalised) for model in originals]
        method, unadapted, schedule = build(config, members, _arguments(config, members, options))
        one_by_one = config.values["TEST.BATCH_SIZE"] == 1 and (schedule.window > 1 or schedule.reset_each_batch)
        set_ups = list(map(inputs.set_up_of, originals))
        return Adapted(method, unadapted, schedule, set_ups, inputs.are_several(models), one_by_one)


def zero_shot(name: str, classes: Iterable[str], prompts: str | Sequence[str] | Mapping[str, Any] = ONE) -> Member:
    """Takes images in [0, 1] of any size, and gives one logit per class name. See docs/vision-language.md.

    `prompts` is a template with {} for the name, a list of them, "ensemble", "seven", or sentences by class name.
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
