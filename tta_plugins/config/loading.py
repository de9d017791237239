"""From a file and overrides to a checked, frozen yacs config, and from that to a method."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import yaml

from tta_plugins import names
from tta_plugins.config import keys, registry
from tta_plugins.config.files import PACKAGED_CONFIGS, Layer, find_config, nest, read_layers
from tta_plugins.core.adapter import Schedule
from tta_plugins.core.checks import require_segments
from tta_plugins.core.ensemble import EnsembleMethod, PerMember, Unadapted, as_ensemble, require_members
from tta_plugins.core.method import Method
from tta_plugins.core.optim import Optim
from tta_plugins.data.dataset import Dataset
from tta_plugins.data.registry import dataset_class, dataset_name
from tta_plugins.data.streams import Stream
from tta_plugins.declarations import MIRROR, Option, argument_defaults, options_of, titles
from tta_plugins.errors import UserError, explaining, unknown
from tta_plugins.methods.views import PerMemberWithViews
from tta_plugins.migrate.records import REMOVED_KEYS
from tta_plugins.models.member import Member
from tta_plugins.models.zero_shot import ONE
from tta_plugins.names import OPTIM_FIELDS, plain_name, revision_of_run, run_name
from tta_plugins.records import tuning

OVERRIDE = "override"
_ALWAYS_OWN = ("OPTIM.METHOD", "OPTIM.LR")


def _check_stream(values: dict[str, Any]) -> None:
    facts, setting = dataset_class(values["CORRUPTION.DATASET"]), values["SETTING"]
    count = values["CORRUPTION.NUM_EX"]
    if count == 0:
        raise UserError("CORRUPTION.NUM_EX must be at least 1, or -1 for all images.")
    if 0 < facts.images < count:
        raise UserError(f"CORRUPTION.NUM_EX is {count}, but {facts.title} has {facts.images} images per domain.")
    if 0 < facts.images < values["CORRUPTION.OFFSET"] + max(count, 1):
        raise UserError(f"CORRUPTION.OFFSET leaves too few of {facts.title}'s {facts.images} images per domain.")
    if values["SOURCE.DOMAIN"] and not facts.other_domains:
        raise UserError(f"{facts.title} has no SOURCE.DOMAIN to choose.")
    if not facts.is_users and (values["CORRUPTION.CLASSES"] or values["CORRUPTION.IMAGE_SIZE"]):
        raise UserError("CORRUPTION.CLASSES and CORRUPTION.IMAGE_SIZE are for a folder of your own images only.")
    if "gradual" in setting and not facts.severities:
        raise UserError(f"SETTING gradual needs severities, and CORRUPTION.DATASET {facts.name} has none.")
    if "mixed" in setting and len(set(values["CORRUPTION.TYPE"])) < len(values["CORRUPTION.TYPE"]):
        raise UserError("CORRUPTION.TYPE names a corruption twice, which a mixed stream cannot tell apart.")
    if values["TEST.DELTA_DIRICHLET"] and "correlated" not in setting:
        raise UserError(f"TEST.DELTA_DIRICHLET needs a correlated SETTING, not {setting}.")
    if values["TEST.WINDOW_LENGTH"] > 1 and (values["TEST.BATCH_SIZE"] > 1 or values["MODEL.EPISODIC"]):
        raise UserError("TEST.WINDOW_LENGTH needs TEST.BATCH_SIZE 1, and MODEL.EPISODIC off.")
    if values["PEER"] in ("tent", "cotta") and setting not in ("continual", "reset_each_shift"):
        raise UserError(f"PEER {values['PEER']} has no SETTING {setting}.")


def _check_offline(values: dict[str, Any]) -> None:
    split = values["OFFLINE.SPLIT"]
    if len(split) != 3 or not math.isclose(sum(split), 100) or not (split[0] and split[2]):
        raise UserError(f"OFFLINE.SPLIT is [tuning, validation, evaluation] in percent, adding up to 100; not {split}.")
    if values["OFFLINE.STOP"] in ("accuracy", "loss") and not split[1]:
        raise UserError(f"OFFLINE.STOP {values['OFFLINE.STOP']} needs a validation share in OFFLINE.SPLIT.")
    if values["CORRUPTION.ROUNDS"] > 1 or values["MODEL.EPISODIC"]:
        raise UserError("SETTING offline takes OFFLINE.EPOCHS, and neither CORRUPTION.ROUNDS nor MODEL.EPISODIC.")


def check_together(values: dict[str, Any]) -> None:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", values["DEVICE"]):
        raise UserError(f"DEVICE must be auto, cpu, cuda, cuda:N or mps, not '{values['DEVICE']}'.")
    if values["MODEL.CKPT_PATH"] and not values["MODEL.ARCH"]:
        raise UserError("MODEL.CKPT_PATH goes with MODEL.ARCH. In MODEL.MEMBERS, give each member its CHECKPOINT.")
    _check_stream(values)
    is_open = values["OPEN_SET.CLASSES"] or values["OPEN_SET.DATA_DIR"]
    if values["OPEN_SET.CLASSES"] and values["OPEN_SET.DATA_DIR"]:
        raise UserError("Unknown images come from OPEN_SET.CLASSES or from OPEN_SET.DATA_DIR, and not from both.")
    if values["OPEN_SET.SHARE"] and not is_open:
        raise UserError("OPEN_SET.SHARE needs unknown images: set OPEN_SET.CLASSES or OPEN_SET.DATA_DIR.")
    if is_open and values["CORRUPTION.SUBSET"] == "balanced":
        raise UserError("CORRUPTION.SUBSET balanced would leave the unknown images out.")
    if values["SETTING"] == "offline" and (is_open or values["TEST.STREAM_SPEED"]):
        raise UserError("SETTING offline takes neither TEST.STREAM_SPEED nor OPEN_SET.")
    if dataset_class(values["CORRUPTION.DATASET"]).segments:
        by_label = values["SETTING"] == "offline" or "correlated" in values["SETTING"] or is_open
        if by_label or values["TEST.CLEAN_AFTER"] or values["CORRUPTION.SUBSET"] == "balanced":
            raise UserError("Segmentation has no offline, correlated, balanced or open-set stream, or CLEAN_AFTER.")
    if values["SETTING"] == "offline":
        _check_offline(values)


@dataclass(frozen=True)
class Config:
    """`values` holds, by dotted name, the keys that this run reads."""

    values: dict[str, Any]
    method: type[Method]
    notes: tuple[str, ...]  # for the log
    removed: dict[str, Any]  # keys of earlier releases that it names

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

    @cached_property
    def stream(self) -> Stream:
        return Stream(self.values, bool(self.dataset.severities))

    @property
    def revision(self) -> int:
        return revision_of_run(self.method.revision, self.values)

    @property
    def title(self) -> str:
        """Of its row in a paper."""
        declared, name = vars(self.method).get("declared"), run_name(self.values)
        return titles().get(name) or (declared.title if declared and not self.values["DESC"] else plain_name(name))

    @property
    def own_keys(self) -> dict[str, Option]:
        """The method's, and that of the views which it may be given."""
        return keys.method_keys(self.method) | (keys.by_key(MIRROR) if self.values["MODEL.ADD_VIEWS"] else {})

    @property
    def needs_source(self) -> bool:
        return self.method.needs_source(self.method_arguments())

    def to_yaml(self) -> str:
        filled = {key: value for key, value in self.values.items() if value != []}
        return yaml.safe_dump(nest(filled), allow_unicode=True, sort_keys=False)

    def method_arguments(self) -> dict[str, Any]:
        return {argument: self.values[option.key.upper()] for argument, option in options_of(self.method).items()}

    def member_items(self) -> list[Any]:
        model = self.cfg.MODEL
        name = f"open_clip:{model.ARCH}:{model.WEIGHTS}" if model.USE_CLIP and ":" not in model.ARCH else model.ARCH
        return [{"ARCH": name, "CHECKPOINT": model.CKPT_PATH}] if model.ARCH else list(model.MEMBERS)


def _typed(layer: Layer, known: dict[str, Option]) -> Layer:
    typed = {}
    for written, value in layer.items():
        name = keys.RENAMED.get(written, written)
        if name in typed:
            raise UserError(f"{name} is set twice, once in CoTTA's spelling.")
        if name in known:
            typed[name] = keys.coerce(name, value, known[name])
        elif name in keys.ONLY_AT_DEFAULT:
            only = keys.ONLY_AT_DEFAULT[name]
            if keys.coerce(name, value, Option(name, default=only)) != only:
                raise UserError(f"{name} {value} is not supported; only {only!r} is.")
        elif value != "" or not any(key.startswith(name + ".") for key in known):  # an empty section asks nothing
            raise _unknown_key(name, known)
    return typed


def _unknown_key(name: str, known: dict[str, Option]) -> UserError:
    if name.startswith("GTTA."):
        return UserError(f"{name} belongs to a method of Marsden and Döbler's framework that is not implemented here.")
    elsewhere = [key for key in known if key.rpartition(".")[2] == name.rpartition(".")[2]]
    if len(elsewhere) == 1:  # the right name in the wrong section
        return UserError(f"Unknown key '{name}'. Did you mean '{elsewhere[0]}'?")
    return unknown("key", name, known)


def _beneath(origin: str, layer: Layer) -> Layer:
    """In `cfgs/methods`, a method's own optimizer takes the place of the data set's."""
    if Path(origin).parent.name != "methods" or layer.get("MODEL.ADAPTATION") != Path(origin).stem:
        return {}
    own = keys.optim_keys(registry.method_class(layer["MODEL.ADAPTATION"]))
    return {key: value for key, value in own.items() if key in _ALWAYS_OWN or value != keys.CORE[key].default}


def _is_users_file(origin: str) -> bool:
    return origin not in (OVERRIDE, "adapt") and not Path(origin).resolve().is_relative_to(PACKAGED_CONFIGS)


def _is_another_row(origin: str, layer: Layer, before: Layer, named_in: str) -> bool:
    """Whether it loses its parent's name: by another method, or as a file that changes the method's keys."""
    changed = {key for key, value in layer.items() if value != before.get(key)}
    if "MODEL.ADAPTATION" in changed:
        return "MODEL.ADAPTATION" in before
    of_method = any(key not in keys.CORE or key.startswith("OPTIM.") for key in changed)
    return of_method and _is_users_file(origin) and _is_users_file(named_in)


def _require_read(layers: Sequence[tuple[str, Layer]], own: Layer, methods: Sequence[type[Method]]) -> None:
    """Of the methods' keys that the user set for this method, in its file or after it."""
    read = {*own, *keys.CORE, *(key for method in methods for key in keys.method_keys(method)), *REMOVED_KEYS}
    read |= {*keys.WITHOUT_EFFECT, *keys.ONLY_AT_DEFAULT, "TEST.N_AUGMENTATIONS"}  # the peers set these for any method
    has_optimizer = any("optim" in argument_defaults(method) for method in methods)
    first = max((number for number, (_, layer) in enumerate(layers) if "MODEL.ADAPTATION" in layer), default=0)
    for origin, layer in layers[first:]:
        for key in (keys.RENAMED.get(key, key) for key in layer if "." in key):
            is_idle = origin == OVERRIDE and key in OPTIM_FIELDS and not has_optimizer  # files may hold them
            if is_idle or (key not in read and (origin in (OVERRIDE, "adapt") or _is_users_file(origin))):
                raise UserError(f"{origin}: {key} is set, and {methods[0].__name__} does not read it. Remove it.")


def _merge(layers: Sequence[tuple[str, Layer]], known: dict[str, Option]) -> Layer:
    chosen: Layer = {}
    named_in = ""
    for origin, layer in layers:
        with explaining(origin, UserError):
            typed = _beneath(origin, layer) | _typed(layer, known)
        if typed.get("MODEL.MEMBERS"):  # the later of MEMBERS and ARCH decides
            chosen.pop("MODEL.ARCH", None)
        if _is_another_row(origin, typed, chosen, named_in):
            chosen |= dict.fromkeys(chosen.keys() & {"DESC", "DESC_LATEX"}, "")
        chosen, named_in = chosen | typed, origin if "DESC" in typed else named_in
    return chosen


def _settle(chosen: Layer, defaults: Layer) -> Layer:
    if "CORRUPTION.DATASET" in chosen:
        chosen["CORRUPTION.DATASET"] = dataset_name(chosen["CORRUPTION.DATASET"])
    if "SETTING" in chosen:
        chosen["SETTING"] = names.setting_name(chosen["SETTING"])
    values = defaults | keys.implied(defaults | chosen) | chosen
    if not values["MODEL.MEMBERS"] and not values["MODEL.ARCH"]:
        values["MODEL.ARCH"] = "Standard"  # the peers' default
    if values["MODEL.ARCH"]:
        values["MODEL.MEMBERS"] = []
    values["DEVICE"] = values["DEVICE"].lower()
    dataset = dataset_class(values["CORRUPTION.DATASET"])
    values |= dataset.settled_keys(values)
    values["CORRUPTION.TYPE"] = dataset.standard_names(values["CORRUPTION.TYPE"])
    for key in ("CORRUPTION.CLASSES", "CLIP.CLASS_NAMES"):
        values[key] = keys.class_names(key, values[key])
    check_together(values)
    return values


def _check_method(method: type[Method], values: Layer) -> None:
    name = values["MODEL.ADAPTATION"]
    if dataset_class(values["CORRUPTION.DATASET"]).segments:
        require_segments(method, name)
    if "TPT.CTX_INIT" in values:
        if (values["CLIP.PROMPT_MODE"], values["CLIP.PROMPT_TEMPLATE"]) != ("custom", [ONE]):
            raise UserError("TPT learns its prompt from TPT.CTX_INIT. Remove CLIP.PROMPT_MODE and PROMPT_TEMPLATE.")
        if values["MODEL.CKPT_PATH"] and values["MODEL.USE_CLIP"]:
            raise UserError("To Marsden and Döbler's TPT, MODEL.CKPT_PATH is a CoOp prompt, which is not supported.")
    if issubclass(method, EnsembleMethod) and values["MODEL.ADD_VIEWS"]:
        raise UserError(f"MODEL.ADD_VIEWS is for methods that run per member, and {name} does not.")
    if issubclass(method, EnsembleMethod) and values["OPTIM.VIT_LR"] and not method.declared.vit_lr:
        raise UserError(f"{name} has one learning rate for all members, and no OPTIM.VIT_LR.")


def resolve(layers: Sequence[tuple[str, Layer]], beside: Sequence[type[Method]] = ()) -> Config:
    """Each layer comes with its origin, and the later ones win. Keys of the methods `beside` it are passed over."""
    names = [str(layer["MODEL.ADAPTATION"]).strip() for _, layer in layers if "MODEL.ADAPTATION" in layer]
    name = registry.standard_name(names[-1] if names else "source")
    method = registry.method_class(name)
    own = keys.CORE | keys.method_keys(method)
    removed = {name: Option(name, default=default) for name, default in REMOVED_KEYS.items()}
    known = own | keys.WITHOUT_EFFECT | removed
    for other in (*registry.working_methods()[0].values(), *beside):
        known |= {key: value for key, value in keys.method_keys(other).items() if key not in known}

    chosen = _merge(layers, known) | {"MODEL.ADAPTATION": name}
    defaults = {key: value.default for key, value in known.items()}
    values = _settle(chosen, defaults | keys.optim_keys(method) | dict(method.declared.defaults))
    values["OPTIM.METHOD"] = getattr(method, "only_optimizer", values["OPTIM.METHOD"])
    values["OPTIM.VIT_LR"] = chosen.get("OPTIM.VIT_LR", keys.published_vit_lr(method, values))
    own |= keys.by_key(MIRROR) if values["MODEL.ADD_VIEWS"] else {}
    if values["PEER"] == "none":  # a peer's file may hold keys for its other methods
        _require_read(layers, own, [method, *beside])
    idle = {"OFFLINE.": values["SETTING"] != "offline", "TUNED.": not values["TUNED.TRIALS"]}
    in_use = {key: values[key] for key in own if not idle.get(key.partition(".")[0] + ".")}
    notes = [f"{key} has no effect on this run." for key in chosen if key not in (*in_use, "CLESP_PLUS.FLIP")]
    if chosen.get("OPTIM.METHOD", used := values["OPTIM.METHOD"]) != used:
        notes.append(f"{name} is defined over {used}, and runs with that.")
    if tuned := tuning.of_keys(in_use):
        notes.append(tuning.describe(tuned))
    if "SETTING" not in chosen and "PEER" not in chosen:
        notes.append(
            "The config names no SETTING, so it is continual. For the protocol of a peer's own script, "
            "add PEER tent (a reset at each corruption), PEER cotta or PEER marsden."
        )
    _check_method(method, in_use)
    return Config(in_use, method, tuple(notes), {key: chosen[key] for key in removed if key in chosen})


def load_config(path: str | Path, *overrides: Layer, beside: Sequence[type[Method]] = ()) -> Config:
    config = resolve([*read_layers(find_config(path)), *((OVERRIDE, layer) for layer in overrides)], beside)
    require_members(config.method, config.method_arguments(), len(config.member_items()))
    name = config.values["MODEL.ADAPTATION"]
    # To the peers, EATA with -1 is ETA.
    if config.needs_source and config.values["SOURCE.NUM_SAMPLES"] in ((0, -1) if name == "eata" else (0,)):
        advice = ", or EATA.FISHER_ALPHA 0 for ETA" if name == "eata" else ""
        raise UserError(f"{name} needs clean images: set SOURCE.NUM_SAMPLES above 0{advice}.")
    return config


def build(
    config: Config, members: Sequence[Member], given: dict[str, Any]
) -> tuple[EnsembleMethod, Unadapted, Schedule]:
    """What an `Adapter` is made of. `given` holds constructor arguments that no key sets, or that replace a key's."""
    values, unadapted = config.values, Unadapted(members)
    optim = Optim(**{field: values[key] for key, field in OPTIM_FIELDS.items()}, vit_lr=values["OPTIM.VIT_LR"])
    offered = {"optim": optim, "chunk_size": values["SPEED.CHUNK_SIZE"]} | given
    wrap = partial(PerMemberWithViews, flip=values["CLESP_PLUS.FLIP"]) if values["MODEL.ADD_VIEWS"] else PerMember
    method = as_ensemble(config.method, members, config.method_arguments(), offered, wrap).to(members[0].mean.device)
    method.combine = values["MODEL.COMBINE"]
    if isinstance(own := getattr(method, "unadapted", None), Unadapted):  # one copy serves the method and `health`
        unadapted = own
    schedule = Schedule(*(values[key] for key in (*names.SCHEDULE_KEYS, "MIXED_PRECISION")))
    if "OPTIM.STEPS" in keys.method_keys(config.method):  # it takes its own steps
        schedule = schedule._replace(steps=1)
    return method, unadapted, schedule
