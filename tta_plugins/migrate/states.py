"""State dicts of earlier releases."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.tasks.registry import TASKS
from tta_plugins.utils.files import tensors_hash

State = dict[str, Any]


def _take(state: State, prefix: str) -> State:
    return {name.removeprefix(prefix): state.pop(name) for name in list(state) if name.startswith(prefix)}


def _one_by_one(batches: Sequence[Tensor]) -> list[tuple[Tensor, None]]:
    return [(image, None) for batch in batches for image in batch]


def optimizer_state(buffers: State) -> State:
    """Our own optimizer kept buffers. This is the state of torch's."""
    places = range(sum(name.startswith("steps") for name in buffers))
    if "second0" not in buffers:
        begun = list(places) if any(buffers[f"steps{place}"] for place in places) else []
        return {"state": {place: {"momentum_buffer": buffers[f"first{place}"]} for place in begun}}
    names = {"step": "steps", "exp_avg": "first", "exp_avg_sq": "second"}
    begun = [place for place in places if buffers[f"steps{place}"]]
    return {"state": {place: {new: buffers[f"{old}{place}"] for new, old in names.items()} for place in begun}}


def _monitor_of_the_second_release(saved: Sequence[Any]) -> State:
    """It did not say which images the source had seen."""
    seen, classes, _, answers, changed, sampled = saved
    known = torch.cat(answers or [torch.zeros(0, 3)]).cpu()[-1024:]
    rows = torch.full((1024, 1 + known.shape[1]), torch.nan)
    rows[torch.arange(seen - len(known), seen) % 1024, 1:] = known
    newest_first = range(seen - seen % 12 - 1, seen - len(known) - 1, -12)
    waiting = [(place, image) for place, (image, _) in zip(newest_first, reversed(sampled), strict=False)]
    differs = [flag for part in changed for flag in part.tolist()]
    for place, flag in zip(newest_first[len(sampled) :], reversed(differs), strict=False):
        rows[place % 1024, 0] = flag
    return {"seen": seen, "classes": classes, "rows": rows, "waiting": waiting}


def upgraded_monitor(saved: State) -> State:
    """It did not name its task, which shows in the rows that it kept of each image. At first it had no such axis."""
    rows, answers = saved["rows"], saved["answers"]
    watched = rows.shape[1] if rows.dim() == 3 else 1
    task = next(name for name, task in TASKS.items() if task.watched_rows == watched)
    shaped = {"rows": rows.view(len(rows), watched, -1), "answers": answers.view(len(answers), watched, 2, -1)}
    return {"task": task} | saved | shaped


def _adapted(state: State, module: Any) -> None:
    if "schedule._extra_state" in state:
        _adapted_of_version_0_1(state, module)
    if "monitor._extra_state" in state:
        state["monitor._extra_state"] = upgraded_monitor(state["monitor._extra_state"])


def _adapted_of_version_0_1(state: State, module: Any) -> None:
    last_images, monitor = state.pop("_extra_state", None), state["monitor._extra_state"]
    if isinstance(monitor, tuple | list):
        last_images, monitor = monitor[2], _monitor_of_the_second_release(monitor)
    images = _one_by_one(last_images)
    state["sample.kept_images"] = [(image, monitor["seen"] - len(images) + n) for n, (image, _) in enumerate(images)]
    state["monitor.waiting.kept_images"] = [(image, number) for number, image in monitor["waiting"]]
    state["monitor._extra_state"] = {"answers": torch.full((1024, 2, 3), torch.nan)} | monitor
    state |= _take(state, "schedule.")
    _adapter(state, module)
    state["_extra_state"]["models"] = tensors_hash(_take(state, "unadapted.").values())


def _adapter(state: State, module: Any) -> None:
    if isinstance(saved := state.get("_extra_state"), tuple | list):
        state["window.kept_images"] = _one_by_one(saved[0])
        state["_extra_state"] = {"arrivals": saved[1], "updates": saved[2]}


def _clesp(state: State, module: Any) -> None:
    """Revision 1 kept its mean prediction, and counted no votes."""
    state.pop("learned_from", None)
    if _take(state, "class_mix."):
        state |= {"votes.mean": torch.zeros(()), "votes.started": torch.tensor(False)}
    state |= {f"rollback.votes.{name}": value for name, value in _take(state, "votes.").items()}


def _clesp_plus(state: State, module: Any) -> None:
    """Revisions 1 to 4 keep their weights and optimizer. What they measured, and their waiting images, are dropped."""
    if "learning._extra_state" in state:
        return
    state.pop("_extra_state", None)
    for part in ("lookout", "spectrum", "statistics", "mean_logits", "selection", "order", "target_mix", "memory"):
        _take(state, f"{part}.")
    _take(state, "waiting.")
    parts = ("conditions.", "candidates.", "selection.", "class_order.", "learning.", "mixture.")
    state |= {name: value for name, value in module._start.items() if name.startswith(parts)}


def _rotta(state: State, module: Any) -> None:
    if saved := state.pop("memory._extra_state", None):
        items = [(item["image"], (item["label"], item["uncertainty"], item["arrival"])) for item in saved["items"]]
        state |= {"memory.kept_images": items, "_extra_state": saved["seen"]}


def _adacontrast(state: State, module: Any) -> None:
    if "bank_probs" in state:
        state |= {f"queues.{name}": state.pop(name) for name in ("keys", "key_labels", "bank_features", "bank_probs")}
        state["queues.seen"] = torch.tensor(state.pop("_extra_state"))


def _with_views(state: State, module: Any) -> None:
    state.setdefault("memory._extra_state", {})


def _method(state: State, module: Any) -> None:
    """A class that was used on its own held the user's networks as they were, and not as members."""
    for name, part in module.named_modules():
        if type(part).__name__ == "Member":
            for key in part.network.state_dict():
                if f"{name}.network.{key}" not in state and f"{name}.{key}" in state:
                    state[f"{name}.network.{key}"] = state.pop(f"{name}.{key}")
    for name, saved in state.items():
        if isinstance(saved, dict) and "param_groups" in saved:
            state[name] = saved | {"param_groups": list(map(_with_first_rate, saved["param_groups"]))}


def _with_first_rate(group: State) -> State:
    """Only a scheduler noted the rate that an optimizer was built with."""
    return {"as_built": {"lr": group["initial_lr"]}} | group if "initial_lr" in group else group


_BY_CLASS = {
    "Method": _method,
    "Adapted": _adapted,
    "Adapter": _adapter,
    "AdaContrast": _adacontrast,
    "CLESP": _clesp,
    "CLESPPlus": _clesp_plus,
    "RoTTA": _rotta,
    "PerMemberWithViews": _with_views,
}


def upgrade_state(whole: State, prefix: str, module: nn.Module) -> None:
    """The part of a state dict that is about to be loaded into a method or an adapter."""
    state = _take(whole, prefix)
    for name in vars(module):
        if f"{name}.steps0" in state:
            state[name] = optimizer_state(_take(state, f"{name}."))
    for kind in type(module).__mro__:
        if kind.__name__ in _BY_CLASS and kind.__module__.startswith("tta_plugins."):
            _BY_CLASS[kind.__name__](state, module)
    whole.update({prefix + name: value for name, value in state.items()})
