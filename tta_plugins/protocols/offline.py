"""The papers' protocol: several epochs over a tuning split, then the error on images never adapted on."""

import logging
import warnings
from copy import deepcopy
from typing import Any

import numpy as np

from tta_plugins import machine
from tta_plugins.data.batches import Samples
from tta_plugins.experiment import Experiment
from tta_plugins.progress import Progress
from tta_plugins.protocols.scoring import summarise
from tta_plugins.protocols.splits import split_by_class
from tta_plugins.protocols.stopping import LABELLED_RULES, Evidence, decide
from tta_plugins.protocols.streams import Stage

log = logging.getLogger(__name__)


def _measure(experiment: Experiment, splits: dict[str, Samples], epoch: int) -> dict[str, Any]:
    measured: dict[str, Any] = {"epoch": epoch}
    for name, samples in splits.items():
        scorer = experiment.evaluate(samples)
        measured[name] = summarise(scorer.columns(), experiment.combine)
        measured[name]["diagnostics"]["evenness"] = scorer.evenness()
    return measured


def _evidence(measured: dict[str, Any], with_labels: bool) -> Evidence:
    tuning = measured["tuning"]["diagnostics"]
    label_free = (tuning["agreement"] / 100, tuning["evenness"])
    if not with_labels:
        return Evidence(*label_free)
    validation = measured["validation"]["diagnostics"]
    return Evidence(*label_free, 100 - validation["mean_member_error"], validation["member_cross_entropy"])


def _warn_of_weak_members(experiment: Experiment, measured: dict[str, Any], stage: Stage) -> None:
    errors = measured["validation"]["member_errors"]
    weak = [f"{name} ({100 - e:.1f}%)" for name, e in zip(experiment.member_names, errors, strict=True) if e > 50]
    if weak:
        message = f"{stage.title}: members under 50% accuracy, which tend to get worse: {', '.join(weak)}."
        warnings.warn(message, stacklevel=1)


def _train(experiment: Experiment, progress: Progress, stage: Stage, splits: dict[str, Samples]) -> tuple[int, str]:
    """Adapt until the rule or the epochs end it. Leaves the weights that stand, and returns their epoch and why."""
    cfg, schedule, epochs = experiment.cfg, experiment.schedule, progress.epochs
    with_labels = cfg.OFFLINE.STOP in LABELLED_RULES
    if not epochs:
        schedule.reset()
        epochs.append(_measure(experiment, splits, 0))
        if with_labels:
            _warn_of_weak_members(experiment, epochs[0], stage)
    while True:
        keep, reason = decide([_evidence(measured, with_labels) for measured in epochs], cfg.OFFLINE)
        if keep == len(epochs) - 1 and cfg.OFFLINE.STOP != "none":
            progress.kept_state = deepcopy(schedule.state_dict())
        if reason or len(epochs) > cfg.OFFLINE.EPOCHS:
            break
        machine.seed_all(cfg.RNG_SEED, progress.stages_done, len(epochs))
        tuning = splits["tuning"].take(np.random.permutation(len(splits["tuning"])))
        experiment.adapt(tuning, progress, f"{stage.title}, epoch {len(epochs)}")
        epochs.append(_measure(experiment, splits, len(epochs)))
        progress.save(schedule)
        accuracies = ", ".join(f"{name} {100 - epochs[-1][name]['error']:.2f}%" for name in splits)
        log.info("%s, epoch %d, accuracy: %s", stage.title, len(epochs) - 1, accuracies)
    if keep < len(epochs) - 1:
        schedule.load_state_dict(progress.kept_state)
    return keep, reason or "the epochs ran out"


def run_stage(experiment: Experiment, progress: Progress, stage: Stage, samples: Samples) -> None:
    cfg = experiment.cfg
    positions = split_by_class(samples.labels, cfg.OFFLINE.SPLIT, cfg.RNG_SEED)
    splits = {name: samples.take(part) for name, part in positions.items()}
    keep, reason = _train(experiment, progress, stage, splits)
    log.info("%s: keeping epoch %d, as %s.", stage.title, keep, reason)
    source = summarise(experiment.evaluate(splits["evaluation"], source=True).columns(), experiment.combine)
    best = min(progress.epochs[1:] or progress.epochs, key=lambda measured: measured["evaluation"]["error"])
    extras = {
        "source_error": source["error"],
        "source_errors": source["errors"],
        "source_member_errors": source["member_errors"],
        "kept_epoch": keep,
        "stopped_because": reason,
        "labels_used": len(splits["validation"]) if cfg.OFFLINE.STOP in LABELLED_RULES else 0,
        "best_epoch": {
            "epoch": best["epoch"],
            "error": best["evaluation"]["error"],
            "chosen_with": "evaluation labels",
        },
        "epochs": progress.epochs,
    }
    columns = experiment.evaluate(splits["evaluation"]).columns()
    progress.add_stage(stage, splits["evaluation"], columns, experiment.combine, extras)
