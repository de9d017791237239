"""Run a sweep, then print its tables."""

from argparse import Namespace

from tta_plugins.config.reading import read_overrides
from tta_plugins.errors import UserError
from tta_plugins.results import record, tables
from tta_plugins.results.comparison import Run, compare, labelled
from tta_plugins.sweep import local, slurm
from tta_plugins.sweep.planning import Job, plan_sweep


def _print_tables(jobs: list[Job], failures: dict[str, str]) -> None:
    runs = []
    for job in jobs:
        try:
            runs += [Run(record.read(job.folder / record.RESULTS), str(job.folder))] if job.finished else []
        except UserError as error:
            failures[job.folder.name] = f"{error}. Remove its folder to run it again."
    for comparison in compare(run for run in runs if labelled(run.record)):
        print(f"\n{tables.by_corruption(comparison).to_text()}")


def main(arguments: Namespace) -> None:
    if not arguments.slurm and (arguments.partition or arguments.time or arguments.gpus is not None):
        raise UserError("--partition, --gpus and --time go with --slurm.")
    jobs, failures = plan_sweep(arguments.file, read_overrides(arguments.overrides))
    pending = [job for job in jobs if not job.finished]
    print(f"{len(jobs)} runs: {len(jobs) - len(pending)} finished, {len(pending)} to do.", flush=True)
    if arguments.dry_run:
        for job in jobs:
            print(f"{job.state:<8} {job.folder}  {job.title}")
    else:
        for job in jobs:
            job.write_plan()
        if pending and arguments.slurm:
            gpus = 1 if arguments.gpus is None else arguments.gpus
            failures |= slurm.run_all(pending, arguments.partition, gpus, arguments.time or 240, arguments.jobs)
        elif pending:
            failures |= local.run_all(pending, arguments.jobs)
        _print_tables(jobs, failures)
    if failures:
        raise UserError("\n".join([f"{len(failures)} run(s) failed:", *(f"  {k}: {v}" for k, v in failures.items())]))
