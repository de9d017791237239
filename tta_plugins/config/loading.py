"""From config files and overrides, each a layer of keys, to one checked config."""

from collections.abc import Sequence
from pathlib import Path

from tta_plugins import names
from tta_plugins.config import checks, keys, peers, registry
from tta_plugins.config.class_names import class_names
from tta_plugins.config.coercion import coerce
from tta_plugins.config.config import Config
from tta_plugins.config.files import Layer, find_config, is_shipped, read_layers
from tta_plugins.core.ensemble import require_members
from tta_plugins.core.method import Method
from tta_plugins.data.registry import dataset_class, dataset_name
from tta_plugins.declarations import Option, argument_defaults
from tta_plugins.errors import UserError, explaining, unknown
from tta_plugins.names import OPTIM_FIELDS
from tta_plugins.records import tuning

Layers = Sequence[tuple[str, Layer]]  # each with its origin: a file, or one of the next two
OVERRIDE = "override"  # on the command line, or in a sweep's grid
OF_ADAPT = "adapt"  # an argument of the library's `adapt`
_ALWAYS_OWN = ("OPTIM.METHOD", "OPTIM.LR")


def _typed(layer: Layer, known: dict[str, Option]) -> Layer:
    typed = {}
    for written, value in layer.items():
        name = peers.RENAMED.get(written, written)
        if name in typed:
            raise UserError(f"{name} is set twice, once in CoTTA's spelling.")
        if name in known:
            typed[name] = coerce(name, value, known[name])
        elif name in peers.ONLY_AT_DEFAULT:
            only = peers.ONLY_AT_DEFAULT[name]
            if coerce(name, value, Option(name, default=only)) != only:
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
    return origin not in (OVERRIDE, OF_ADAPT) and not is_shipped(Path(origin))


def _is_users(origin: str) -> bool:
    return origin in (OVERRIDE, OF_ADAPT) or _is_users_file(origin)


def _is_another_row(origin: str, layer: Layer, before: Layer, named_in: str) -> bool:
    """Whether it loses its parent's name: by another method, or as a file that changes the method's keys."""
    changed = {key for key, value in layer.items() if value != before.get(key)}
    if "MODEL.ADAPTATION" in changed:
        return "MODEL.ADAPTATION" in before
    of_method = any(key not in keys.CORE or key.startswith("OPTIM.") for key in changed)
    return of_method and _is_users_file(origin) and _is_users_file(named_in)


def _set_for_the_method(layers: Layers) -> Layers:
    """The user's own layers, from the one that names the method on. Earlier ones may be meant for other methods."""
    naming = [number for number, (_, layer) in enumerate(layers) if "MODEL.ADAPTATION" in layer]
    return [(origin, layer) for origin, layer in layers[max(naming, default=0) :] if _is_users(origin)]


def _require_read(layers: Layers, own: Layer, methods: Sequence[type[Method]]) -> None:
    """Refuse a key that the user set, and that none of the methods reads."""
    read = {*own, *keys.CORE, *(key for method in methods for key in keys.method_keys(method))}
    read |= {
        *peers.WITHOUT_EFFECT,
        *peers.ONLY_AT_DEFAULT,
        "TEST.N_AUGMENTATIONS",
    }  # the peers set these for any method
    # A stored config holds these whatever its method is, so only outside files are they refused.
    idle = set.intersection(*(set(method.unread_keys) for method in methods))
    if not any("optim" in argument_defaults(method) for method in methods):
        idle |= OPTIM_FIELDS.keys()
    for origin, layer in _set_for_the_method(layers):
        for key in (peers.RENAMED.get(key, key) for key in layer if "." in key):
            if key not in read or (key in idle and not _is_users_file(origin)):
                raise UserError(f"{origin}: {key} is set, and {methods[0].__name__} does not read it. Remove it.")


def _require_own_optimizer(layers: Layers, method: type[Method]) -> None:
    """A peer's file stands alone, and may name an optimizer that the peer's code ignores too."""
    stands_alone = all(_is_users(origin) for origin, _ in layers)
    for origin, layer in _set_for_the_method(layers):
        stated = str(layer.get("OPTIM.METHOD", method.only_optimizer)).strip()
        if stated.lower() != method.only_optimizer.lower() and not (stands_alone and _is_users_file(origin)):
            raise UserError(f"{origin}: {method.__name__} is defined over {method.only_optimizer}, not {stated}.")


def _merge(layers: Layers, known: dict[str, Option]) -> Layer:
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


def _known_keys(method: type[Method], beside: Sequence[type[Method]]) -> dict[str, Option]:
    """Those of other methods too, since a data set's file holds values for all of them."""
    known = keys.CORE | keys.method_keys(method) | peers.WITHOUT_EFFECT
    for other in (*registry.working_methods()[0].values(), *beside):
        known |= {key: value for key, value in keys.method_keys(other).items() if key not in known}
    return known


def _transformers_rate(layers: Layers, method: type[Method], values: Layer, chosen: Layer) -> float:
    """The published one stands in for a shipped rate, and never for one that the user states."""
    if "OPTIM.VIT_LR" in chosen:
        return chosen["OPTIM.VIT_LR"]
    origins = [origin for origin, layer in layers if "OPTIM.LR" in layer | _beneath(origin, layer)]
    return 0.0 if origins and _is_users(origins[-1]) else keys.published_vit_lr(method, values)


def _is_in_use(key: str, values: Layer) -> bool:
    if key.startswith("OFFLINE."):
        return values["SETTING"] == "offline"
    if key.startswith("MASKS."):
        return dataset_class(values["CORRUPTION.DATASET"]).has_users_masks
    if key.startswith("CCC."):
        return dataset_class(values["CORRUPTION.DATASET"]).drifts
    return not key.startswith("TUNED.") or values["TUNED.TRIALS"] > 0


def _notes(chosen: Layer, in_use: Layer) -> tuple[str, ...]:
    # The keys of CLESP+ are stated for a data set, whatever the method.
    idle = [key for key in chosen if key not in in_use and not key.startswith("CLESP_PLUS.")]
    notes = [f"{key} has no effect on this run." for key in idle]
    optimizer = in_use["OPTIM.METHOD"]
    if chosen.get("OPTIM.METHOD", optimizer) != optimizer:
        notes.append(f"{in_use['MODEL.ADAPTATION']} is defined over {optimizer}, and runs with that.")
    if tuned := tuning.of_keys(in_use):
        notes.append(tuning.describe(tuned))
    if "SETTING" not in chosen and "PEER" not in chosen:
        notes.append(
            "The config names no SETTING, so it is continual. For the protocol of a peer's own script, "
            "add PEER tent (a reset at each corruption), PEER cotta or PEER marsden."
        )
    return tuple(notes)


def resolve(layers: Layers, beside: Sequence[type[Method]] = ()) -> Config:
    """The later layers win. Keys of the methods `beside` this one, in the same sweep, are passed over."""
    named = [str(layer["MODEL.ADAPTATION"]).strip() for _, layer in layers if "MODEL.ADAPTATION" in layer]
    name = registry.standard_name(named[-1] if named else "source")
    method = registry.method_class(name)
    known = _known_keys(method, beside)

    chosen = _merge(layers, known) | {"MODEL.ADAPTATION": name}
    defaults = {key: option.default for key, option in known.items()} | keys.optim_keys(method) | dict(method.defaults)
    values = _settle(chosen, defaults)
    if method.only_optimizer:
        _require_own_optimizer(layers, method)
        values["OPTIM.METHOD"] = method.only_optimizer
    values["OPTIM.VIT_LR"] = _transformers_rate(layers, method, values, chosen)

    own = keys.CORE | keys.own_keys(method, values["MODEL.ADD_VIEWS"])
    if values["PEER"] == "none":  # a peer's file may hold keys for its other methods
        _require_read(layers, own, [method, *beside])
    in_use = {key: values[key] for key in own if _is_in_use(key, values)}
    checks.check_method(method, in_use)
    return Config(in_use, method, _notes(chosen, in_use))


def load_config(path: str | Path, *overrides: Layer, beside: Sequence[type[Method]] = ()) -> Config:
    config = resolve([*read_layers(find_config(path)), *((OVERRIDE, layer) for layer in overrides)], beside)
    require_members(config.method, config.method_arguments(), len(config.member_items()))
    if config.needs_source and config["SOURCE.NUM_SAMPLES"] == 0:
        raise UserError(f"{config['MODEL.ADAPTATION']} needs clean images: set SOURCE.NUM_SAMPLES above 0.")
    return config
