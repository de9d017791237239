"""The papers' protocol: several epochs over a tuning split, then the error on images never adapted on."""

import logging
import warnings
from typing import Any

import numpy as np
import torch

from tta_plugins.core.losses import evenness
from tta_plugins.core.monitor import Monitor
from tta_plugins.core.state import snapshot
from tta_plugins.data.batches import Samples
from tta_plugins.data.streams import Stage, split_by_class
from tta_plugins.metrics.scores import OF_SOURCE, errors
from tta_plugins.records.stopping import LABELLED_RULES, best_epoch, decide, evidence
from tta_plugins.run import device
from tta_plugins.run.checkpoint import Checkpoint
from tta_plugins.run.loop import OnlineLoop

log = logging.getLogger(__name__)


def _measure(loop: OnlineLoop, splits: dict[str, Samples], earlier: list[dict[str, Any]]) -> dict[str, Any]:
    measured: dict[str, Any] = {"epoch": len(earlier)}
    for name, samples in splits.items():
        columns = loop.evaluate(samples)
        measured[name] = loop.inputs.task.summarise(columns, loop.combine)
        votes = torch.from_numpy(columns["vote"]).bincount(minlength=loop.inputs.classes)
        now = float(evenness(votes / votes.sum()))
        first = earlier[0][name]["diagnostics"]["evenness"] if earlier else now
        measured[name]["diagnostics"] |= {"evenness": now, "source_evenness": first}
    return measured


def _warn_of_weak_members(loop: OnlineLoop, measured: dict[str, Any], stage: Stage) -> None:
    errors = measured["validation"]["member_errors"]
    weak = [f"{name} ({100 - e:.1f}%)" for name, e in zip(loop.member_names, errors, strict=True) if e > 50]
    if weak:
        message = f"{stage.title}: members under 50% accuracy, which tend to get worse: {', '.join(weak)}."
        warnings.warn(message, stacklevel=1)


def _train(loop: OnlineLoop, checkpoint: Checkpoint, stage: Stage, splits: dict[str, Samples]) -> tuple[int, str]:
    """Adapt until the rule or the epochs end it. Leaves the weights that stand, and returns their epoch and why."""
    config, adapter, epochs = loop.config, loop.adapter, checkpoint.epochs
    with_labels = config["OFFLINE.STOP"] in LABELLED_RULES
    if not epochs:
        adapter.reset()
        epochs.append(_measure(loop, splits, []))
        if with_labels:
            _warn_of_weak_members(loop, epochs[0], stage)
    while True:
        keep, reason = decide([evidence(measured, with_labels) for measured in epochs], config.values)
        if keep == len(epochs) - 1 and config["OFFLINE.STOP"] != "none":
            checkpoint.kept_state = snapshot(adapter)
        if reason or len(epochs) > config["OFFLINE.EPOCHS"]:
            break
        device.seed_all(config["RNG_SEED"], checkpoint.stages_done, len(epochs))
        tuning = splits["tuning"].take(np.random.permutation(len(splits["tuning"])))
        loop.adapt(stage, tuning, checkpoint)
        epochs.append(_measure(loop, splits, epochs))
        checkpoint.save(adapter, loop.values)
        accuracies = ", ".join(f"{name} {100 - epochs[-1][name]['error']:.2f}%" for name in splits)
        log.info("%s, epoch %d, accuracy: %s", stage.title, len(epochs) - 1, accuracies)
    if keep < len(epochs) - 1:
        adapter.load_state_dict(checkpoint.kept_state)
    return keep, reason or "the epochs ran out"


def run_stage(loop: OnlineLoop, checkpoint: Checkpoint, stage: Stage, samples: Samples) -> Samples:
    """Returns the images that were adapted on."""
    config = loop.config
    positions = split_by_class(samples.labels, config["OFFLINE.SPLIT"], config["RNG_SEED"])
    splits = {name: samples.take(part) for name, part in positions.items()}
    keep, reason = _train(loop, checkpoint, stage, splits)
    log.info("%s: keeping epoch %d, as %s.", stage.title, keep, reason)
    unadapted = loop.evaluate(splits["evaluation"], source=True)
    loop.inputs.require_class_order(stage.title, unadapted)
    source = errors(unadapted, loop.combine)
    extras = {
        "source_error": source["error"],
        "source_errors": source["errors"],
        "source_member_errors": source["member_errors"],
        "kept_epoch": keep,
        "stopped_because": reason,
        "labels_used": len(splits["validation"]) if config["OFFLINE.STOP"] in LABELLED_RULES else 0,
        "best_epoch": best_epoch(checkpoint.epochs),
        "epochs": checkpoint.epochs,
    }
    monitor = Monitor(len(splits["evaluation"]), loop.adapter.method, source_every=1)
    columns = loop.evaluate(splits["evaluation"], monitor=monitor)
    columns |= {stored: unadapted[name] for stored, name in OF_SOURCE.items()}
    checkpoint.add_stage(stage, splits["evaluation"], columns, config, extras)
    loop.add_health(checkpoint.domains[-1:], monitor, splits["evaluation"])
    return splits["tuning"]
