"""The checkpoints of earlier releases' unfinished runs."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch

from tta_plugins.migrate.records import upgrade_epochs
from tta_plugins.migrate.states import State, upgraded_monitor
from tta_plugins.utils.files import fingerprint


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


def upgraded_progress(progress: State, keys: dict[str, Any]) -> State:
    """`keys` are the run's config."""
    progress = {"revisions": [1]} | progress
    if "backpropagated" not in progress:  # all passes are then counted anew
        progress |= {"streamed": 0, "forwarded": 0}
    if progress.get("epochs"):
        upgrade_epochs(progress["epochs"], keys["OFFLINE.COLLAPSE"])
    if progress.get("within_stage"):
        monitor = progress["within_stage"]["monitor"]
        monitor["_extra_state"] = upgraded_monitor(monitor["_extra_state"])
    return progress
