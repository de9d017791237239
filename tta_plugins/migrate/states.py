"""Checkpoints and state dicts of earlier releases."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.utils.files import fingerprint, tensors_hash

State = dict[str, Any]


def format_1_inputs(weights: str, signatures: Sequence[Sequence[list[bytes]]]) -> list[str]:
    """The fingerprints in a checkpoint of format 1. `signatures` are those of each stage's domains."""
    return [weights, *(fingerprint(*chain(*stage)) for stage in signatures)]


def format_1_stages(saved: State) -> tuple[list[State], list[str]]:
    """It held everything in one file. Returns its stages, and the fingerprints of the inputs that it has used."""
    progress, stages = saved["progress"], []
    for predicted in progress["predicted"]:
        domains = [progress["domains"][number] for number in predicted["domain"].unique().tolist()]
        unknown = torch.full(predicted["domain"].shape, torch.nan)
        stages.append({"domains": domains, "predicted": predicted | {"confidence": unknown}})
    return stages, progress["inputs"][: 1 + len(stages) + bool(progress["epochs"])]


def upgraded_totals(totals: State) -> State:
    """Without a count of backward passes, all passes are counted anew."""
    counts = {} if "backpropagated" in totals else {"streamed": 0, "forwarded": 0}
    return {"revisions": [1]} | totals | counts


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


def _adapted(state: State, module: Any) -> None:
    if "schedule._extra_state" not in state:
        return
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


def _clesp_plus(state: State, module: Any) -> None:
    """Revisions 1 to 3 keep their weights and optimizer. What they measured, and their waiting views, are dropped."""
    parts = ("lookout", "spectrum", "statistics", "mean_logits", "selection", "order", "target_mix")
    measured = [name for part in parts for name in _take(state, f"{part}.")]
    if state.pop("_extra_state", None) is not None or measured:
        state["memory._extra_state"] = {}


def _rotta(state: State, module: Any) -> None:
    if saved := state.pop("memory._extra_state", None):
        items = [(item["image"], (item["label"], item["uncertainty"], item["arrival"])) for item in saved["items"]]
        state |= {"memory.kept_images": items, "_extra_state": saved["seen"]}


def _with_views(state: State, module: Any) -> None:
    state.setdefault("memory._extra_state", {})


_BY_CLASS = {
    "Adapted": _adapted,
    "Adapter": _adapter,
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
