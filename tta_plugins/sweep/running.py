"""Bringing a sweep's runs to their end, wherever they run."""

from collections.abc import Callable

from tta_plugins.errors import UserError
from tta_plugins.sweep import finished
from tta_plugins.sweep.planning import Job, write_plans

RunAll = Callable[[list[Job]], dict[str, str]]  # returns the failures by run


def _announce(jobs: list[Job]) -> list[Job]:
    pending = [job for job in jobs if not job.finished]
    print(f"{len(jobs)} runs: {len(jobs) - len(pending)} finished, {len(pending)} to do.", flush=True)
    return pending


def list_jobs(jobs: list[Job]) -> None:
    pending = _announce(jobs)
    for job in jobs:
        print(f"{job.state:<8} {job.folder}  {job.title}")
    if len(pending) < len(jobs):
        print("A dry run loads nothing, so it does not check finished runs against their weights, code and images.")


def complete(jobs: list[Job], run_all: RunAll, force: bool) -> tuple[list[Job], dict[str, str]]:
    """The jobs that have not gone stale, and the failures by run, those that have among them."""
    if force:
        finished.set_aside(jobs)
    stale = finished.stale(jobs)
    jobs = [job for job in jobs if job.folder.name not in stale]
    pending = _announce(jobs)
    write_plans(jobs)
    return jobs, stale | (run_all(pending) if pending else {})


def raise_failures(failures: dict[str, str]) -> None:
    if failures:
        raise UserError("\n".join([f"{len(failures)} run(s) failed:", *(f"  {k}: {v}" for k, v in failures.items())]))
