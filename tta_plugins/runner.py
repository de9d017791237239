"""One run, from its config to its folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tta_plugins import console, identity, machine, outputs
from tta_plugins.catalogue import domain_title
from tta_plugins.config.loading import Config
from tta_plugins.errors import UserError
from tta_plugins.experiment import Experiment
from tta_plugins.files import write_text
from tta_plugins.inputs import Inputs
from tta_plugins.progress import Progress, require_same_inputs
from tta_plugins.protocols import offline, streams
from tta_plugins.provenance import Provenance, of_record
from tta_plugins.results import predictions, record

log = logging.getLogger(__name__)


def _log_domain(domain: dict[str, Any]) -> None:
    title = domain_title(domain["name"], domain["severity"])
    if domain["error"] is None:
        log.info("%s: %d images without labels; see predictions.csv", title, domain["samples"])
    else:
        log.info("error %% [%s]: %.2f%%", title, domain["error"])


def _run_stage(experiment: Experiment, progress: Progress, stage: streams.Stage) -> None:
    cfg, samples = experiment.cfg, experiment.inputs.samples(stage.domains)
    machine.seed_all(cfg.RNG_SEED, progress.stages_done)
    log.info("resetting model" if stage.reset else "not resetting model")
    if cfg.SETTING == "offline":
        offline.run_stage(experiment, progress, stage, samples)
    else:
        if stage.reset:
            experiment.schedule.reset()
        columns = experiment.adapt(samples, progress, stage.title).columns()
        progress.add_stage(stage, samples, columns, experiment.combine, {})
    if experiment.inputs.clean:
        error = predictions.errors(experiment.evaluate(experiment.inputs.clean).columns(), experiment.combine)["error"]
        for domain in progress.domains[-len(stage.domains) :]:
            domain["clean_error"] = error


def _run_stages(experiment: Experiment, progress: Progress, folder: Path, warned: list[str]) -> None:
    cfg, stages = experiment.cfg, experiment.inputs.stages
    passes = cfg.OFFLINE.EPOCHS * cfg.OFFLINE.SPLIT[0] / 100 if cfg.SETTING == "offline" else 1
    sizes = [round(len(experiment.inputs.samples(stage.domains)) * passes) for stage in stages]
    with experiment.show_progress(sum(sizes), sum(sizes[: progress.stages_done])):
        for stage in stages[progress.stages_done :]:
            _run_stage(experiment, progress, stage)
            weights_end_here = progress.stages_done == len(stages) or stages[progress.stages_done].reset
            if cfg.MODEL.SAVE_ADAPTED and weights_end_here:
                repeated = sum(other.title == stage.title for other in stages) > 1
                name = f"{stage.title}_stage{progress.stages_done}" if repeated else stage.title
                outputs.save_members(experiment, folder / "members" / name)
            progress.warnings = list(dict.fromkeys(progress.warnings + warned))
            progress.save(None if weights_end_here else experiment.schedule)
            for domain in progress.domains[-len(stage.domains) :]:
                _log_domain(domain)


def _log_start(experiment: Experiment, described: dict[str, Any], progress: Progress, folder: Path) -> None:
    config = experiment.inputs.config
    log.info("%s on %s, in %s", identity.run_name(config), ", ".join(experiment.member_names), folder)
    for line in (streams.describe(config.cfg), *config.notes):
        log.info("%s", line)
    if identity.is_eta(config):
        log.info("EATA.FISHER_ALPHA is 0, so this is ETA, not EATA.")
    if caveat := record.caveat({"dataset": config.cfg.CORRUPTION.DATASET} | described):
        log.info("%s", caveat)
    if progress.stages_done or progress.epochs:
        log.info(
            "Resuming after %d finished domain(s) and %d epoch(s).", len(progress.domains), len(progress.epochs[1:])
        )


def _run_locked(experiment: Experiment, origin: Provenance, folder: Path, warned: list[str]) -> None:
    progress = Progress.resume(folder / "checkpoint.pt", origin.of_checkpoint, experiment.schedule)
    write_text(folder / record.CONFIG, experiment.inputs.config.to_yaml())
    _log_start(experiment, origin.described, progress, folder)
    try:
        with machine.explaining_memory_errors():  # here too, so that the run's log gets the reason
            _run_stages(experiment, progress, folder, warned)
    except UserError as error:
        log.error("Stopped without a result: %s", error, extra={"file_only": True})
        raise
    outputs.write_record(folder, experiment, origin.described, progress)
    progress.path.unlink()
    mean = predictions.mean_error([domain["error"] for domain in progress.domains])
    if mean is not None:
        log.info("mean error: %.2f%%", mean)


def _is_finished(folder: Path, origin: Provenance) -> bool:
    if not (folder / record.RESULTS).exists():
        return False
    finished = record.read(folder / record.RESULTS)
    require_same_inputs(folder, of_record(finished), of_record(origin.described))
    log.info("This run is already finished, in %s. To run it again, change SAVE_DIR.", folder)
    return True


@contextmanager
def _holding(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / record.LOCK)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        log.info("Another process is on this run; waiting for it.")
        held = lock.acquire()
    with held:
        yield


def run(config: Config) -> Path:
    """Run, resume, or find finished. Returns the run's folder."""
    folder = identity.run_folder(config)
    with console.logged_warnings() as warned, machine.explaining_memory_errors():
        inputs = Inputs(config)
        origin = Provenance(inputs)
        if _is_finished(folder, origin):
            return folder
        experiment = Experiment(inputs)  # the last thing that can refuse, so only now is there a folder
        with _holding(folder):
            if not _is_finished(folder, origin):
                with console.logging_to(folder / record.LOG):
                    for warning in warned:
                        log.warning("Warning: %s", warning, extra={"file_only": True})
                    _run_locked(experiment, origin, folder, warned)
    return folder
