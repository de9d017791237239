"""From a file and overrides to a checked, frozen yacs config."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from tta_plugins import catalogue
from tta_plugins.built_in import revision_of_run
from tta_plugins.config import checks, keys, peers, registry
from tta_plugins.config.class_names import class_names
from tta_plugins.config.coercion import coerce
from tta_plugins.config.finding import find_config, read_layers
from tta_plugins.config.reading import Layer, nest
from tta_plugins.data.dataset import Dataset
from tta_plugins.data.registry import dataset_class, dataset_name
from tta_plugins.errors import UserError, unknown
from tta_plugins.methods.base import EnsembleMethod, Method
from tta_plugins.methods.wrappers.ensemble import require_one_per_member
from tta_plugins.options import Option
from tta_plugins.results import tuning


@dataclass(frozen=True)
class Config:
    """`values` holds, by dotted name, the keys that this run reads."""

    values: dict[str, Any]
    method: type[Method]
    notes: tuple[str, ...]  # for the log

    @cached_property
    def cfg(self) -> Any:
        """The values as a frozen yacs node."""
        from yacs.config import CfgNode  # `adapt` does without

        node = CfgNode(nest(self.values))
        node.freeze()
        return node

    @property
    def dataset(self) -> type[Dataset]:
        return dataset_class(self.values["CORRUPTION.DATASET"])

    @property
    def revision(self) -> int:
        return revision_of_run(self.method.revision, self.values)

    def to_yaml(self) -> str:
        filled = {key: value for key, value in self.values.items() if value != []}
        return yaml.safe_dump(nest(filled), allow_unicode=True, sort_keys=False)

    def method_arguments(self) -> dict[str, Any]:
        return {argument: self.values[option.key.upper()] for argument, option in self.method.options.items()}

    def member_items(self) -> list[Any]:
        model = self.cfg.MODEL
        name = f"open_clip:{model.ARCH}:{model.WEIGHTS}" if model.USE_CLIP and ":" not in model.ARCH else model.ARCH
        return [{"ARCH": name, "CHECKPOINT": model.CKPT_PATH}] if model.ARCH else list(model.MEMBERS)


def _typed(layer: Layer, known: dict[str, keys.Key]) -> Layer:
    typed = {}
    for written, value in layer.items():
        name = peers.RENAMED.get(written, written)
        if name in typed:
            raise UserError(f"{name} is set twice, once in CoTTA's spelling.")
        if name in known:
            typed[name] = coerce(name, value, known[name])
        elif name in peers.ONLY_AT_DEFAULT:
            only = peers.ONLY_AT_DEFAULT[name]
            if coerce(name, value, keys.Key(only, Option(name), None)) != only:
                raise UserError(f"{name} {value} is not supported; only {only!r} is.")
        elif value != "" or not any(key.startswith(name + ".") for key in known):  # an empty section asks nothing
            peers.refuse_other_methods(name)
            raise _unknown_key(name, known)
    return typed


def _unknown_key(name: str, known: dict[str, keys.Key]) -> UserError:
    elsewhere = [key for key in known if key.rpartition(".")[2] == name.rpartition(".")[2]]
    if len(elsewhere) == 1:  # the right name in the wrong section
        return UserError(f"Unknown key '{name}'. Did you mean '{elsewhere[0]}'?")
    return unknown("key", name, known)


def _merge(layers: Sequence[tuple[str, Layer]], known: dict[str, keys.Key]) -> Layer:
    chosen: Layer = {}
    for origin, layer in layers:
        try:
            typed = _typed(layer, known)
        except UserError as error:
            raise UserError(f"{origin}: {error}") from error
        if typed.get("MODEL.MEMBERS"):  # the later of MEMBERS and ARCH decides
            chosen.pop("MODEL.ARCH", None)
        chosen |= typed
    return chosen


def _settle(chosen: Layer, defaults: Layer) -> Layer:
    if "CORRUPTION.DATASET" in chosen:
        chosen["CORRUPTION.DATASET"] = dataset_name(chosen["CORRUPTION.DATASET"])
    if "SETTING" in chosen:
        chosen["SETTING"] = catalogue.setting_name(chosen["SETTING"])
    values = defaults | peers.implied(defaults | chosen) | chosen
    if not values["MODEL.MEMBERS"] and not values["MODEL.ARCH"]:
        values["MODEL.ARCH"] = "Standard"  # the peers' default
    if values["MODEL.ARCH"]:
        values["MODEL.MEMBERS"] = []
    values["DEVICE"] = values["DEVICE"].lower()
    dataset = dataset_class(values["CORRUPTION.DATASET"])
    values |= dataset.settled_keys(values)
    values["CORRUPTION.TYPE"] = dataset.standard_names(values["CORRUPTION.TYPE"])
    for key in ("CORRUPTION.CLASSES", "CLIP.CLASS_NAMES"):
        values[key] = class_names(key, values[key])
    checks.check_together(values)
    return values


def _check_method(method: type[Method], values: Layer) -> None:
    name = values["MODEL.ADAPTATION"]
    if issubclass(method, EnsembleMethod) and values["MODEL.ADD_VIEWS"]:
        raise UserError(f"MODEL.ADD_VIEWS is for methods that run per member, and {name} does not.")
    if issubclass(method, EnsembleMethod) and values["OPTIM.VIT_LR"] and not method.resnet_and_vit_lr:
        raise UserError(f"{name} has one learning rate for all members, and no OPTIM.VIT_LR.")


def _check_inputs(config: Config) -> None:
    method, name, arguments = config.method, config.cfg.MODEL.ADAPTATION, config.method_arguments()
    require_one_per_member(method, arguments, len(config.member_items()))
    if issubclass(method, EnsembleMethod):
        method.require_members(len(config.member_items()))
    # To the peers, EATA with -1 is ETA.
    if method.needs_source(arguments) and config.cfg.SOURCE.NUM_SAMPLES in ((0, -1) if name == "eata" else (0,)):
        advice = ", or EATA.FISHER_ALPHA 0 for ETA" if name == "eata" else ""
        raise UserError(f"{name} needs clean images: set SOURCE.NUM_SAMPLES above 0{advice}.")


def resolve(layers: Sequence[tuple[str, Layer]], beside: Sequence[type[Method]] = ()) -> Config:
    """Each layer comes with its origin, and the later ones win. Keys of the methods `beside` it are passed over."""
    names = [str(layer["MODEL.ADAPTATION"]).strip() for _, layer in layers if "MODEL.ADAPTATION" in layer]
    name = registry.standard_name(names[-1] if names else "source")
    method = registry.method_class(name)
    own = keys.CORE | keys.method_keys(method)
    known = own | keys.WITHOUT_EFFECT
    for other in (*registry.working_methods()[0].values(), *beside):
        known |= {key: value for key, value in keys.method_keys(other).items() if key not in known}

    chosen = _merge(layers, known) | {"MODEL.ADAPTATION": name}
    values = _settle(chosen, {key: value.default for key, value in known.items()} | keys.preferred_by(method))
    values["OPTIM.VIT_LR"] = chosen.get("OPTIM.VIT_LR", keys.published_vit_lr(method, values))
    idle = {"OFFLINE.": values["SETTING"] != "offline", "TUNED.": not values["TUNED.TRIALS"]}
    in_use = {key: values[key] for key in own if not idle.get(key.partition(".")[0] + ".")}
    notes = [f"{key} has no effect on this run." for key in chosen if key not in in_use]
    if tuned := tuning.of_keys(in_use):
        notes.append(tuning.describe(tuned))
    for option in method.options.values():
        if option.retired and option.key in chosen and chosen[option.key] == own[option.key].default:
            notes.append(f"{option.key} has no effect any more: {option.retired}.")  # the method warns of other values
    if "SETTING" not in chosen and "PEER" not in chosen:
        notes.append(
            "The config names no SETTING, so it is continual. For the protocol of a peer's own script, "
            "add PEER tent (a reset at each corruption), PEER cotta or PEER marsden."
        )
    _check_method(method, in_use)
    return Config(in_use, method, tuple(notes))


def load_config(path: str | Path, *overrides: Layer, beside: Sequence[type[Method]] = ()) -> Config:
    config = resolve([*read_layers(find_config(path)), *(("override", layer) for layer in overrides)], beside)
    _check_inputs(config)
    return config
