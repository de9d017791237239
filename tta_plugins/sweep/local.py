"""A sweep's runs on this machine, each in a process of its own."""

import os
import signal
import sys
from multiprocessing.connection import wait
from typing import Any

import torch

from tta_plugins.sweep.planning import Job, run_plan
from tta_plugins.utils.processes import fresh_processes, usable_cpus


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


def run_all(jobs: list[Job], workers: int | None) -> dict[str, str]:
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
