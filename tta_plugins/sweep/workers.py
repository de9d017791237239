"""Where a sweep's runs take place: in processes on this machine, or as a SLURM job array through submitit."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch

from tta_plugins.errors import UserError
from tta_plugins.sweep.grid import Job, run_plan
from tta_plugins.utils.files import fresh_processes, usable_cpus
from tta_plugins.utils.imports import import_extra


def _work(job: Job, gpu: str | None, threads: int) -> None:
    if gpu is not None and job.gpu is None:  # a job that names its GPU must see them all
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    torch.set_num_threads(threads)
    with job.plan.with_suffix(".txt").open("a") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    sys.exit(run_plan(job.plan))


def last_error(output: str) -> str:
    """What a failed run said last: its `error:` message, or the end of a traceback."""
    lines = output.strip().splitlines() or ["no output"]
    starts = [number for number, line in enumerate(lines) if line.strip().startswith("error: ")]
    recent = starts and starts[-1] >= len(lines) - 4
    return " ".join(lines[starts[-1] :]).strip().removeprefix("error: ") if recent else lines[-1]


def _failure(job: Job, exit_code: int) -> str:
    if exit_code < 0:
        return f"ended by {signal.Signals(-exit_code).name}, perhaps for lack of memory"
    output = job.plan.with_suffix(".txt")
    return f"{last_error(output.read_text(errors='replace'))} (see {output})"


def _gpus() -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return visible.split(",")[:count] if visible else [str(number) for number in range(count)]


def run_here(jobs: list[Job], workers: int | None) -> dict[str, str]:
    """Returns the failures by run. Each run locks its folder, so a second sweep waits and repeats nothing."""
    gpus, context = _gpus(), fresh_processes()
    shared_out = gpus if all(job.gpu is None for job in jobs) else []
    free = list(range(min(workers or len(shared_out) or 1, len(jobs))))
    threads = max(1, min(torch.get_num_threads(), usable_cpus()) // len(free))
    waiting, failures = list(jobs), {}
    running: dict[Any, tuple[Any, Job, int]] = {}
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while waiting or running:
            while waiting and free:
                job, slot = waiting.pop(0), free.pop()
                if job.finished:  # by another sweep, meanwhile
                    free.append(slot)
                    continue
                print(f"[{len(jobs) - len(waiting)}/{len(jobs)}] {job.title}", flush=True)
                process = context.Process(target=_work, args=(job, gpus[slot % len(gpus)] if gpus else None, threads))
                process.start()
                running[process.sentinel] = process, job, slot
            for sentinel in wait(list(running)) if running else []:
                process, job, slot = running.pop(sentinel)
                process.join()
                free.append(slot)
                if not job.finished:
                    failures[job.folder.name] = _failure(job, process.exitcode or 0)
                    print(f"failed: {job.title}", flush=True)
    finally:
        signal.signal(signal.SIGTERM, previous)
        for process, _, _ in running.values():
            process.terminate()
    return failures


_MOST_REQUEUES = 20
_ARRAY_SIZE = 1000  # SLURM's default MaxArraySize is 1001
_RESERVED = ("array", "output", "error", "open-mode", "signal", "time", "nodes", "ntasks", "ntasks-per-node", "wrap")
# A default gives way to any other option that asks for the same thing, as SLURM refuses some of these together.
_DEFAULTS = {"gpus-per-node": ("1", "gpus|gres"), "cpus-per-task": ("4", "cpus-per"), "mem": ("16G", "mem$|mem-per")}
SECONDS_BETWEEN_LOOKS = 20.0  # at the queue


class Task:
    def __call__(self, plan: str) -> None:
        run_plan(Path(plan))  # a failure shows as a folder without results

    def checkpoint(self, plan: str) -> Any:
        """submitit calls this on preemption or at the time limit. The run's folder holds all that it needs to go on."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, plan)


def _executor(folder: Path) -> Any:
    submitit = import_extra("submitit", "slurm", "--slurm")
    if not shutil.which("sbatch"):
        raise UserError("--slurm needs SLURM's sbatch on the PATH. Without --slurm, the sweep runs here.")
    return submitit.AutoExecutor(folder, cluster="slurm", slurm_max_num_timeout=_MOST_REQUEUES)


def sbatch_options(
    gpus: int | None = None, cpus: int | None = None, time: int = 240, sbatch: Sequence[str] = (), **named: str
) -> dict[str, Any]:
    """By their long names. `sbatch` holds any others, as `OPTION` or `OPTION=VALUE`."""
    options: dict[str, Any] = named | {"gpus-per-node": gpus, "cpus-per-task": cpus}
    for text in sbatch:
        name, equals, value = text.removeprefix("--").partition("=")
        if not re.fullmatch("[a-z][a-z-]+", name):
            raise UserError(f"--sbatch takes a long option, such as qos=high or exclusive, not {text!r}.")
        if name in _RESERVED:
            raise UserError(f"--sbatch cannot set {name}, which the sweep sets itself. See --time and --jobs.")
        options[name] = value if equals else True
    options = {name: value for name, value in options.items() if value is not None}
    if not all(str(value).isprintable() for value in options.values()):
        raise UserError("A SLURM option must be one line of text.")
    for name, (default, alike) in _DEFAULTS.items():
        if not any(re.match(alike, given) for given in options):
            options[name] = default
    return {name: value for name, value in options.items() if value} | {"time": time}


def _queued() -> set[str] | None:
    """The user's jobs that wait or run; None if SLURM does not answer."""
    words = ["squeue", "--noheader", "--array", "--all", "--format=%i", f"--user={os.getuid()}"]
    answer = subprocess.run(words, capture_output=True, text=True) if shutil.which("squeue") else None
    return set(answer.stdout.split()) if answer and not answer.returncode else None


def _wait(handles: list[Any]) -> None:
    """A killed job leaves no result, and submitit would then wait on accounting, which a cluster may lack."""
    absent: set[str] = set()
    next_look = 0.0
    while handles := [handle for handle in handles if not handle.paths.result_pickle.exists()]:
        time.sleep(min(1.0, SECONDS_BETWEEN_LOOKS))
        if time.monotonic() >= next_look:
            next_look, queued = time.monotonic() + SECONDS_BETWEEN_LOOKS, _queued()
            if queued is not None:
                # Only after two looks, so that a shared file system has had time to show what the job wrote.
                handles = [handle for handle in handles if handle.job_id in queued or handle.job_id not in absent]
                absent = {handle.job_id for handle in handles} - queued


def _slurm_failure(handle: Any) -> str:
    said = last_error(handle.stderr() or "")
    killed = "" if handle.paths.result_pickle.exists() else "killed or cancelled; if for memory, raise --mem: "
    return f"{killed}{said} (see {handle.paths.stderr})"


def run_on_slurm(jobs: list[Job], options: dict[str, Any], at_once: int | None) -> dict[str, str]:
    """Waits for the array, and returns the failures by run. Interrupting the wait leaves the jobs running."""
    for job in jobs:
        if job.gpu and str(options.get("gpus-per-node")) == "1":
            raise UserError(f"A SLURM job counts its own GPUs from 0, and has no cuda:{job.gpu}. Set DEVICE cuda.")
    executor = _executor(jobs[0].plan.parent / "slurm")
    # Some versions of SLURM do not hand the job's CPUs on to srun.
    for_srun = [f"--cpus-per-task={options['cpus-per-task']}"] if "cpus-per-task" in options else None
    executor.update_parameters(
        name="tta",
        timeout_min=options["time"],
        slurm_array_parallelism=at_once,
        slurm_srun_args=for_srun,
        slurm_additional_parameters=options,
    )
    submitted = []
    try:
        for start in range(0, len(jobs), _ARRAY_SIZE):
            submitted += executor.map_array(Task(), [str(job.plan) for job in jobs[start : start + _ARRAY_SIZE]])
    except RuntimeError as error:
        raise UserError(f"SLURM refused the jobs: {' '.join(str(error).split())}") from error
    first = submitted[0].job_id
    print(f"Submitted {len(submitted)} job(s), from {first}. Waiting; Ctrl-C leaves them running.", flush=True)
    _wait(submitted)
    return {
        job.folder.name: _slurm_failure(handle) for job, handle in zip(jobs, submitted, strict=True) if not job.finished
    }
