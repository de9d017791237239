"""One run, from its config to its folder."""

import itertools
import logging
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from tta_plugins.catalogue import is_eta, run_name
from tta_plugins.config.config import Config
from tta_plugins.core.monitor import Monitor
from tta_plugins.data import streams
from tta_plugins.data.batches import Samples
from tta_plugins.errors import UserError
from tta_plugins.metrics import scores
from tta_plugins.names import domain_title
from tta_plugins.records import record
from tta_plugins.report.summary import closing_text
from tta_plugins.run import device, offline, outputs, plan
from tta_plugins.run.checkpoint import Checkpoint
from tta_plugins.run.folder import run_folder
from tta_plugins.run.inputs import Inputs
from tta_plugins.run.loop import OnlineLoop
from tta_plugins.run.provenance import TO_RERUN, Provenance, caveats, require_current
from tta_plugins.run.values import ValueLog
from tta_plugins.tasks.task import Metric
from tta_plugins.utils import console
from tta_plugins.utils.files import remove_scratch, write_text

log = logging.getLogger(__name__)


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / record.LOCK)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        log.info("Another process is on this run; waiting for it.")
        held = lock.acquire()
    with held:
        yield


def move_aside(folder: Path) -> None:
    """For the holder of the folder. The lock stays, since others may be waiting on it."""
    if held := [path for path in folder.iterdir() if path.name != record.LOCK]:
        names = (folder.with_name(f"{folder.name}{record.REPLACED}{number}") for number in itertools.count(1))
        kept = next(name for name in names if not name.exists())
        kept.mkdir()
        for path in sorted(held, key=lambda path: path.name != record.RESULTS):  # first, as it marks the run finished
            path.rename(kept / path.name)
        log.info("The earlier run is kept in %s", kept)


def _log_domain(domain: dict[str, Any], metric: Metric) -> None:
    title = domain_title(domain["name"], domain["severity"])
    if domain["error"] is None:
        log.info("%s: %d images without labels", title, domain["samples"])
    else:
        log.info("%s %% [%s]: %.2f%%", metric.word, title, domain[metric.name])
    if "rollbacks" in domain:
        figures = (domain[name] for name in ("steps", "rollbacks", "answered_by_adapted"))
        log.info("%s: %d steps, %d rollbacks; the adapted members answered %.0f%% of the images.", title, *figures)


def _run_stage(loop: OnlineLoop, checkpoint: Checkpoint, stage: streams.Stage) -> Samples:
    """Returns the images that were adapted on."""
    config, samples = loop.config, loop.inputs.samples(stage)
    device.seed_all(config["RNG_SEED"], checkpoint.stages_done)
    log.info("resetting model" if stage.reset else "not resetting model")
    if config["SETTING"] == "offline":
        samples = offline.run_stage(loop, checkpoint, stage, samples)
    else:
        if stage.reset and not checkpoint.within_stage:
            loop.adapter.reset()
            checkpoint.busy_for = 0
        monitor = Monitor(len(samples), loop.adapter.method)
        columns = loop.adapt(stage, samples, checkpoint, monitor)
        loop.inputs.require_class_order(stage.title, columns)
        checkpoint.add_stage(stage, samples, columns, config, loop.take_activity(len(samples)))
        loop.add_health(checkpoint.domains[-len(stage.domains) :], monitor, samples)
    if loop.inputs.clean:
        error = scores.errors(loop.evaluate(loop.inputs.clean), loop.combine)["error"]
        for domain in checkpoint.domains[-len(stage.domains) :]:
            domain["clean_error"] = error
    return samples


def _run_stages(loop: OnlineLoop, checkpoint: Checkpoint, folder: Path, warned: list[str]) -> None:
    config, stages = loop.config, loop.inputs.stages
    passes = config["OFFLINE.EPOCHS"] * config["OFFLINE.SPLIT"][0] / 100 if config["SETTING"] == "offline" else 1
    sizes = [round(len(loop.inputs.samples(stage)) * passes) for stage in stages]
    visits, done = Counter(stage.title for stage in stages), sum(sizes[: checkpoint.stages_done])
    with console.progress(sum(sizes), initial=done, unit="image", smoothing=0) as loop.bar:
        for stage in stages[checkpoint.stages_done :]:
            adapted_on = _run_stage(loop, checkpoint, stage)
            weights_end_here = checkpoint.stages_done == len(stages) or stages[checkpoint.stages_done].reset
            if config["MODEL.SAVE_ADAPTED"] and weights_end_here:
                name = f"{stage.title}_stage{checkpoint.stages_done}" if visits[stage.title] > 1 else stage.title
                outputs.save_members(loop, folder / "members" / name, adapted_on)
            checkpoint.warnings = list(dict.fromkeys(checkpoint.warnings + warned))
            checkpoint.save(None if weights_end_here else loop.adapter, loop.values)
            for domain in checkpoint.domains[-len(stage.domains) :]:
                _log_domain(domain, config.task.metric)


def _log_start(loop: OnlineLoop, described: dict[str, Any], checkpoint: Checkpoint, folder: Path) -> None:
    config = loop.inputs.config
    log.info("%s on %s, in %s", run_name(config.values), ", ".join(loop.member_names), folder)
    tf32 = " and ".join(device.tf32_in_use(loop.inputs.device))
    log.info("Device: %s%s.", device.describe(loop.inputs.device), f", with TF32 in {tf32}" if tf32 else "")
    for line in (plan.describe(config), *config.notes, *loop.inputs.notes, *loop.describe_members()):
        log.info("%s", line)
    if is_eta(config.values):
        log.info("EATA.FISHER_ALPHA is 0, so this is ETA, not EATA.")
    if caveat := record.caveat({"dataset": config["CORRUPTION.DATASET"]} | described):
        log.info("%s", caveat)
    if checkpoint.streamed or checkpoint.stages_done or checkpoint.epochs:
        epochs = len(checkpoint.epochs[1:])
        log.info("Resuming after %d finished domain(s) and %d epoch(s).", len(checkpoint.domains), epochs)


def _images_so_far(loop: OnlineLoop, checkpoint: Checkpoint) -> Iterator[Tensor]:
    """From the latest stage back."""
    begun = checkpoint.stages_done + bool(checkpoint.epochs or checkpoint.within_stage)
    for stage in reversed(loop.inputs.stages[:begun]):
        for images in loop.inputs.stream_batches(loop.inputs.samples(stage), loop.config["TEST.BATCH_SIZE"]):
            yield from images


def _run_locked(loop: OnlineLoop, origin: Provenance, folder: Path, warned: list[str]) -> None:
    checkpoint = Checkpoint(folder / record.CHECKPOINT, origin.fingerprints)
    checkpoint.resume(origin, loop.config, loop.adapter, _images_so_far(loop, checkpoint))
    loop.values = ValueLog(folder, loop.config["LOGGER"], checkpoint.logged)
    revision = loop.config.revision
    if earlier := sorted(set(checkpoint.revisions) - {revision}):
        message = f"This run began under revision {earlier[0]} of its method and ends under revision {revision}."
        warnings.warn(message, stacklevel=1)
    checkpoint.revisions = [*earlier, revision]
    write_text(folder / record.CONFIG, loop.inputs.config.to_yaml())
    _log_start(loop, origin.described, checkpoint, folder)
    try:
        with device.explaining_device_errors():  # here too, so that the run's log gets the reason
            _run_stages(loop, checkpoint, folder, warned)
    except UserError as error:
        log.error("Stopped without a result: %s", error, extra={"file_only": True})
        raise
    outputs.write_record(folder, loop, origin.described, checkpoint)
    checkpoint.remove()
    metric = loop.inputs.task.metric
    mean = scores.mean_error([domain[metric.name] for domain in checkpoint.domains])
    if mean is not None:
        log.info("mean %s: %.2f%%", metric.word, mean)


def _is_finished(folder: Path, origin: Provenance, revision: int) -> bool:
    if not (folder / record.RESULTS).exists():
        return False
    finished = record.read(folder / record.RESULTS)
    require_current(finished, origin.described, folder)
    log.info("This run is already finished, in %s. %s", folder, " ".join([*caveats(finished, revision), TO_RERUN]))
    return True


def run(config: Config, force: bool = False) -> Path:
    """Run, resume, or find finished. With `force`, start again. Returns the run's folder."""
    folder, revision = run_folder(config), config.revision
    with console.holding_log() as earlier, console.logged_warnings() as warned, device.explaining_device_errors():
        inputs = Inputs(config)
        origin = Provenance(inputs)
        if not force and _is_finished(folder, origin, revision):
            return folder
        loop = OnlineLoop(inputs)  # the last thing that can refuse, so only now is there a folder
        with holding(folder):
            remove_scratch(folder)
            if force:
                move_aside(folder)
            if not _is_finished(folder, origin, revision):
                with console.logging_to(folder / record.LOG, earlier):
                    _run_locked(loop, origin, folder, warned)
    return folder


def run_and_print(config: Config, force: bool = False) -> None:
    print(f"\n{closing_text(record.read(run(config, force) / record.RESULTS))}")
