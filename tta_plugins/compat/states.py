"""Checkpoints and state dicts of earlier releases, brought to today's form."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import torch

from tta_plugins.utils.files import fingerprint


def format_1_inputs(weights: str, signatures: Sequence[Sequence[list[bytes]]]) -> list[str]:
    """The fingerprints in a checkpoint of format 1. `signatures` are those of each stage's domains."""
    return [weights, *(fingerprint(*chain(*stage)) for stage in signatures)]


def format_1_stages(saved: dict[str, Any]) -> tuple[list[dict[str, Any]], list[str]]:
    """It held everything in one file. Returns its stages, and the fingerprints of the inputs that it has used."""
    progress, stages = saved["progress"], []
    for predicted in progress["predicted"]:
        domains = [progress["domains"][number] for number in predicted["domain"].unique().tolist()]
        unknown = torch.full(predicted["domain"].shape, torch.nan)
        stages.append({"domains": domains, "predicted": predicted | {"confidence": unknown}})
    return stages, progress["inputs"][: 1 + len(stages) + bool(progress["epochs"])]


def upgraded_totals(totals: dict[str, Any]) -> dict[str, Any]:
    """Without a count of backward passes, all passes are counted anew."""
    counts = {} if "backpropagated" in totals else {"streamed": 0, "forwarded": 0}
    return {"revisions": [1]} | totals | counts


def upgrade_monitor(state: dict[str, Any], prefix: str) -> None:
    """The monitor of `adapt` held the last images too, and did not say which images the source had seen."""
    if isinstance(saved := state.get(f"{prefix}monitor._extra_state"), tuple | list):
        seen, classes, images, answers, changed, sampled = saved
        known = torch.cat(answers or [torch.zeros(0, 3)]).cpu()[-1024:]
        rows = torch.full((1024, 1 + known.shape[1]), torch.nan)
        rows[torch.arange(seen - len(known), seen) % 1024, 1:] = known
        newest_first = range(seen - seen % 12 - 1, seen - len(known) - 1, -12)
        waiting = [(place, image) for place, (image, _) in zip(newest_first, reversed(sampled), strict=False)]
        differs = [flag for part in changed for flag in part.tolist()]
        for place, flag in zip(newest_first[len(sampled) :], reversed(differs), strict=False):
            rows[place % 1024, 0] = flag
        state[f"{prefix}monitor._extra_state"] = {"seen": seen, "classes": classes, "rows": rows, "waiting": waiting}
        state[f"{prefix}_extra_state"] = images


def upgrade_clesp_plus(state: dict[str, Any], prefix: str, new: Mapping[str, Any]) -> None:
    """Revisions 1 and 2 keep their weights, optimizer and waiting images. What they measured starts as `new`."""
    parts = ("lookout", "spectrum", "statistics", "mean_logits", "selection", "order", "target_mix")
    if measured := [name for name in state if name.startswith(tuple(f"{prefix}{part}." for part in parts))]:
        for name in measured:
            del state[name]
        for name, value in new.items():
            if not name.startswith(("members.", "optimizer.")):
                state.setdefault(prefix + name, value)


def upgrade_clesp(state: dict[str, Any], prefix: str, new: Mapping[str, Any]) -> None:
    """Revision 1 kept its mean prediction, and counted no votes."""
    for name in ("mean", "started"):
        if state.pop(f"{prefix}class_mix.{name}", None) is not None:
            state[f"{prefix}votes.{name}"] = new[f"votes.{name}"]


def upgrade_with_views(state: dict[str, Any], prefix: str) -> None:
    """`MODEL.ADD_VIEWS` remembered nothing of the stream."""
    state.setdefault(f"{prefix}memory._extra_state", {})
