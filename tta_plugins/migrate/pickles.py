"""Opening what `torch.save(method)` wrote. Older files name modules and attributes that have since changed."""

import math
import pickle
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from tta_plugins.core.adapter import Schedule
from tta_plugins.core.ensemble import PerMember, Unadapted
from tta_plugins.core.losses import TO_TARGET
from tta_plugins.core.method import Method
from tta_plugins.core.monitor import Monitor
from tta_plugins.core.norm import statistics_in_use, use_statistics
from tta_plugins.core.optim import Optim, Optimizer
from tta_plugins.core.state import optimizers_of
from tta_plugins.declarations import options_of
from tta_plugins.errors import explaining
from tta_plugins.library.adapted import Adapted
from tta_plugins.methods.adacontrast import AdaContrast, Queues
from tta_plugins.methods.clesp import CLESP
from tta_plugins.methods.clesp_plus import CLESPPlus
from tta_plugins.methods.cotta import CoTTA
from tta_plugins.methods.rollback import Rollback
from tta_plugins.methods.rotta import RoTTA
from tta_plugins.methods.tda import TDA
from tta_plugins.methods.views import PerMemberWithViews, RunningMeans
from tta_plugins.migrate.states import optimizer_state, upgraded_monitor
from tta_plugins.models.anatomy import cache_attention_biases
from tta_plugins.models.member import Member
from tta_plugins.models.norm_layers import NORM_LAYERS

# Inside the package: a module, or one name in it, and where that now is.
_MOVED = {
    "core.state:KeptImages": "core.kept",
    "methods.rotta:_SlowStatistics": "methods.rotta:SlowStatistics",
    "methods.cmf": "methods.roid",
    "methods.santa": "methods.rmt",
    "methods.rpl": "methods.pl",
    "methods.zero": "methods.vte",
    "methods.source": "methods.norm",
    "methods.norm_alpha": "methods.norm",
    "methods.norm_ema": "methods.norm",
    "methods.clesp_plus:BlendedStatistics": "migrate.pickles:_Gone",
    "methods.clesp_plus.method:Answer": "migrate.pickles:_Fields",
    "methods.views:Memory": "migrate.pickles:_Gone",
    "methods.parts.averaging": "core.averaging",
    "methods.parts.cma": "methods.foa",
    "methods.parts.losses": "core.losses",
    "methods.parts.memory_bank": "methods.rotta",
    "methods.parts.norm_layers": "core.norm",
    "methods.parts.optimizer:Optim": "core.optim:Optim",
    "methods.roid:_correct_prior": "methods.roid:correct_prior",
    "methods.wrappers.per_member": "core.ensemble",
    "methods.wrappers.with_views": "methods.views",
    "models.cifar_architectures": "models.cifar",
    "models.frames": "models.member",
    "models.vision_language.building": "models.zero_shot",
    "models.vision_language.classifier": "models.zero_shot",
    "models.vision_language.from_hf": "models.towers",
    "models.vision_language.from_hf:_ImageTower": "models.towers:_HFImageTower",
    "models.vision_language.from_hf:_TextTower": "models.towers:_HFTextTower",
    "models.vision_language.from_open_clip": "models.towers",
    "models.vision_language.from_open_clip:_TextTower": "models.towers:_OpenClipTextTower",
    "methods.clesp_plus.candidates:Views": "migrate.pickles:_Fields",
    "methods.clesp_plus.candidates:Candidate": "migrate.pickles:_Gone",
}
_GONE: tuple[str, ...] = ("methods.parts.", "methods.wrappers.", "protocols.")
_GONE += tuple(f"methods.clesp_plus.{name}" for name in ("classes", "memory", "statistics"))


class _Gone(nn.Module):
    """Holds the attributes of an object whose class no longer exists."""

    _normalise = print  # a file refers to this method, which is never called


class _Fields(tuple):
    """Those of a named tuple."""

    def __new__(cls, *fields: Any) -> "_Fields":
        return super().__new__(cls, fields)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package, _, inside = module.partition(".")
        if package == "tta_plugins":
            if moved := _MOVED.get(f"{inside}:{name}") or _MOVED.get(inside):
                inside, _, renamed = moved.partition(":")
                module, name = f"{package}.{inside}", renamed or name
            elif inside.startswith(_GONE):
                return _Gone
        return super().find_class(module, name)


def _replace_optimizers(method: Any) -> None:
    for name, old in list(method.named_children()):
        if "own_rates" in vars(old):
            rates = {weight: rate for weight, rate in zip(old.trained, old.own_rates, strict=True) if rate is not None}
            optim = replace(old.settings, lr=abs(old.settings.lr))
            delattr(method, name)
            setattr(method, name, new := optim(old.trained, rates))
            new.load_state_dict(optimizer_state(old.state_dict()))
            new.param_groups[0]["lr"] *= math.copysign(1, old.settings.lr)  # SPA's adversary climbs
            new.note_settings()


def _build_again(method: Any, kind: Any, optim: Any, **options: Any) -> None:
    """With the weights that it began with, then given those that it had learned, and its optimizer's state."""
    learned, optimizer, own = dict(method.members.state_dict()), method.optimizer.state_dict(), dict(method._modules)
    learned = {name: value.clone() for name, value in learned.items()}
    start = method._start
    # They were no members then, if the class was used on its own.
    names = {name: f"members.{name}" for name in learned}
    names = {name: key if key in start else key.replace(".network", "", 1) for name, key in names.items()}
    method.members.load_state_dict({name: start[key] for name, key in names.items()})
    use_statistics(method.members, None)
    loss = next(name for name, function in TO_TARGET.items() if function is method.distance)
    vars(method).update({name: each.default for name, each in options_of(kind).items() if name not in vars(method)})
    kind.__init__(method, method.members, optim, combine=method.combine, teacher=method.teacher, loss=loss, **options)
    of_a_subclass = own.keys() - method._modules.keys() - {"class_mix", "source", "memory", "statistics", "waiting"}
    method._modules.update({name: own[name] for name in of_a_subclass})
    method._constructed()
    method.members.load_state_dict(learned)
    method.optimizer.load_state_dict(optimizer)


def _upgrade_method_of_version_0_1(method: Any) -> None:
    old = dict(vars(method))
    unset = {name: each.default for name, each in options_of(method.__class__).items() if name not in old}
    vars(method).update(unset, _logged={}, _admitted={})
    del method._checks
    optim = getattr(method._modules.get("optimizer"), "settings", None)
    _replace_optimizers(method)
    if isinstance(method, CLESP):
        layers = [layer for layer in method.members.modules() if any(p.requires_grad for p in layer.parameters(False))]
        are_norms = {isinstance(layer, NORM_LAYERS) for layer in layers}
        has_frozen = not all(weight.requires_grad for weight in method.members.parameters())
        trained = "norm" if False not in are_norms else "all_but_bn" if has_frozen else "all"
        kept = {name: old[name] for name in ("detach", "ties", "loss_scale", "guard", "chunk_size")}
        batch_norm = "batch" if statistics_in_use(method.members) else "frozen"
        _build_again(method, CLESP, optim, batch_norm=batch_norm, trained=trained, **kept)
    elif isinstance(method, CLESPPlus):
        kept = {name: old[name] for name in ("sharpness", "augment", "pull", "watch_skew", "use_prior")}
        views = dict(zip(("filtered_views", "despeckle", "flip"), old["views"], strict=True))
        del method.waiting
        _build_again(method, CLESPPlus, optim, **kept, **views)
    elif isinstance(method, PerMemberWithViews):
        for inner in method.methods:
            vars(inner)["prior_correction"] = True  # only ROID's correction could be saved
        remembered = method.memory
        PerMemberWithViews.__init__(method, method.methods, flip=True)
        method.combine = old["combine"]
        method.memory.set_extra_state(remembered.values)
    elif isinstance(method, CoTTA):
        method.distance = old["loss"]
    elif isinstance(method, RoTTA):
        bank = vars(method.memory)
        method.seen = bank["seen"]
        bank["items"] = [(x["image"], (x["label"], x["uncertainty"], x["arrival"])) for x in bank["items"]]
    cache_attention_biases(method, False)


def _upgrade_adapted_of_version_0_1(adapted: Any) -> None:
    old, schedule, monitor = dict(vars(adapted)), adapted.schedule, adapted.monitor
    unadapted = getattr(schedule.method, "unadapted", None) or Unadapted(adapted.unadapted)
    settings = Schedule(*(getattr(schedule, name) for name in Schedule._fields[:5]))._replace(
        one_by_one=old["one_by_one"]
    )
    Adapted.__init__(adapted, schedule.method, unadapted, settings, old["set_ups"], old["several"])
    adapted.arrivals, adapted.updates = schedule.arrivals, schedule.updates
    adapted.window.items = [(image[0], None) for image in schedule.recent]
    images = [image for batch in old["last_images"] for image in batch]
    adapted.sample.items = [(image, monitor.seen - len(images) + number) for number, image in enumerate(images)]
    adapted.monitor.set_extra_state(upgraded_monitor(vars(monitor)))
    adapted.monitor.waiting.items = [(image, number) for number, image in monitor.waiting]


def _hold_as_members(method: Method) -> None:
    """A class that was used on its own held the user's networks, and its copies of them, as they were."""
    for name, part in list(method.named_children()):
        if name in ("members", "averages") and isinstance(part, nn.ModuleList) and not isinstance(method, PerMember):
            setattr(method, name, nn.ModuleList(map(Member.of, part)).eval())
        elif name in ("model", "teacher", "anchor") and not isinstance(part, Method):
            setattr(method, name, Member.of(part))
        elif isinstance(part, Unadapted):
            part.members = list(map(Member.of, part.members))
    if isinstance(unadapted := getattr(method, "unadapted", None), Unadapted):
        for copy, member in zip(unadapted.members, method.networks(), strict=True):
            copy.outputs = Member.of(member).outputs


def _upgrade_method_of_version_0_2(method: Any) -> None:
    del method._shapes
    vars(method).pop("_claim", None)
    method._admitted = {}
    for optimizer in optimizers_of(method).values():
        if isinstance(optimizer, Optimizer):
            optimizer.note_settings()
            for group in optimizer.param_groups:
                group["as_built"]["lr"] = group.get("initial_lr", group["lr"])
    if isinstance(method, CLESP):
        method.rollback = Rollback(method.guard).eval()
        method.rollback.add_module("votes", method._modules.pop("votes"))
    elif isinstance(method, CLESPPlus):
        del method.statistics
        _build_again(method, CLESPPlus, _settings_of(method.optimizer))
    elif isinstance(method, PerMemberWithViews):
        remembered, method.memory = method.memory.values, RunningMeans().eval()
        method.memory.set_extra_state(remembered)


def _settings_of(optimizer: Optimizer) -> Optim:
    group = optimizer.param_groups[0]
    shared = {"lr": group["as_built"]["lr"], "weight_decay": group["weight_decay"]}
    if "betas" in group:
        return Optim("AdamW" if group["decoupled_weight_decay"] else "Adam", beta=group["betas"][0], **shared)
    return Optim("SGD", **{name: group[name] for name in ("momentum", "dampening", "nesterov")}, **shared)


def _make_features_private(method: Any) -> None:
    """They were ordinary buffers."""
    if isinstance(method, AdaContrast):
        names = ("keys", "key_labels", "bank_features", "bank_probs")
        saved: Any = {name: method._buffers.pop(name) for name in names} | {
            "seen": torch.tensor(vars(method).pop("seen"))
        }
        method.queues = Queues(method.queue_size, method.width, method.classes).to(saved["keys"].device).eval()
        method.queues.load_state_dict(saved)
    for cache in (method.positive, method.negative) if isinstance(method, TDA) else ():
        cache.empty = type(cache)(*cache.features.shape).empty


def _upgrade_adapted_of_version_0_2(adapted: Any) -> None:
    adapted.schedule = adapted.schedule._replace(one_by_one=vars(adapted).pop("one_by_one"))
    adapted._has_begun = True
    old, adapted.monitor = adapted.monitor, Monitor(adapted.monitor.span, adapted.method).eval()
    adapted.monitor.set_extra_state(upgraded_monitor(vars(old)))


def _modules_in(module: nn.Module) -> Iterator[nn.Module]:
    for part in module.modules():
        yield part
        for copy in part.members if isinstance(part, Unadapted) else ():
            yield from copy.modules()


def _upgrade(modules: list[nn.Module]) -> None:
    """The inner modules come first."""
    shared: dict[Any, Any] = {}
    for module in modules:
        vars(module).pop("_adapted_by", None)
        if isinstance(module, Member) and "identity" in vars(module):  # which its copies had in common
            module.outputs = shared.setdefault(vars(module).pop("identity"), module.outputs)
    for module in modules:
        if isinstance(module, Method) and "_admitted" not in vars(module):
            _hold_as_members(module)
            _make_features_private(module)
            if "_checks" in vars(module):
                _upgrade_method_of_version_0_1(module)
            else:
                _upgrade_method_of_version_0_2(module)
        elif isinstance(module, Adapted) and "last_images" in vars(module):
            _upgrade_adapted_of_version_0_1(module)
        elif isinstance(module, Adapted) and "one_by_one" in vars(module):
            _upgrade_adapted_of_version_0_2(module)


def load(path: str | Path, map_location: Any = None) -> Any:
    """Open what `torch.save(method)` wrote, in this release or an earlier one.

    It runs a pickle, which can run any code, so use it for your own files only.

    Args:
        path: The file. It may hold a method, or lists and dicts with methods in them.
        map_location: The device to put it on, as for `torch.load`.
    """
    reader = SimpleNamespace(__name__="pickle", Unpickler=_Unpickler, load=pickle.load)
    with torch.inference_mode(False):
        with explaining(f"Cannot load {path}", Exception):  # pickle's errors are open-ended
            saved = torch.load(path, map_location, reader, weights_only=False)
        modules = [part for leaf in tree_leaves(saved) if isinstance(leaf, nn.Module) for part in _modules_in(leaf)]
        _upgrade(list(dict.fromkeys(reversed(modules))))
    return saved
