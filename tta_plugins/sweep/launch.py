"""Bringing a sweep's runs to their end, wherever they run."""

import warnings
from collections.abc import Callable
from typing import Any

from tta_plugins.config.config import Config
from tta_plugins.errors import StaleError, UserError
from tta_plugins.records import record
from tta_plugins.report import ablations, tables
from tta_plugins.report.collect import with_places
from tta_plugins.report.comparison import Run, compare
from tta_plugins.run import provenance
from tta_plugins.run.inputs import Inputs
from tta_plugins.run.plan import hyperparameters
from tta_plugins.run.runner import holding, move_aside
from tta_plugins.sweep.grid import Job, write_plans
from tta_plugins.utils.files import fingerprint

_NAMING_INPUTS = (
    *("CORRUPTION.", "SOURCE.", "SETTING", "DATA_DIR", "CKPT_DIR", "CLEAN_DIR", "TEST.CLEAN_AFTER"),
    *("MODEL.MEMBERS", "MODEL.ARCH", "MODEL.WEIGHTS", "MODEL.CKPT_PATH", "MODEL.USE_CLIP", "CLIP.", "OPEN_SET."),
)


def _describe(config: Config, known: dict[str, provenance.Provenance]) -> dict[str, Any]:
    """Runs that differ by seed or by method alone share one loading of their members and images."""
    named = {key: value for key, value in config.values.items() if key.startswith(_NAMING_INPUTS)}
    key = fingerprint(named, config.needs_source, config.method.needs_source_labels)
    if key not in known:
        with warnings.catch_warnings(action="ignore"):  # the run has given them
            known[key] = provenance.Provenance(Inputs(config, only_to_check=True))
    return known[key].described | {
        "hyperparameters": hyperparameters(config, known[key].has_transformer),
        "inputs": known[key].described["inputs"] | {"method's code": provenance.method_code(config)},
    }


def _renew(jobs: list[Job]) -> dict[str, str]:
    """Sets aside the finished runs whose inputs have changed. Returns why any other cannot be used, by its name."""
    known: dict[str, provenance.Provenance] = {}
    reasons = {}
    for job in jobs:
        if job.finished:
            try:
                found = record.read(job.folder / record.RESULTS)
                provenance.require_current(found, _describe(job.config, known), job.folder)
            except StaleError as error:
                print(str(error).removesuffix(provenance.TO_RERUN) + "It is set aside, and runs again.")
                set_aside([job])
            except (UserError, OSError) as error:
                reasons[job.folder.name] = str(error)
            else:
                for caveat in provenance.caveats(found, job.config.revision):
                    print(f"{job.folder.name}: {caveat}")
    return reasons


def set_aside(jobs: list[Job]) -> None:
    for job in jobs:
        if job.folder.exists():
            with holding(job.folder):
                move_aside(job.folder)


RunAll = Callable[[list[Job]], dict[str, str]]  # returns the failures by run


def _announce(jobs: list[Job]) -> list[Job]:
    pending = [job for job in jobs if not job.finished]
    print(f"{len(jobs)} runs: {len(jobs) - len(pending)} finished, {len(pending)} to do.", flush=True)
    return pending


def list_jobs(jobs: list[Job]) -> None:
    pending = _announce(jobs)
    for job in jobs:
        state = "finished" if job.finished else "resume" if (job.folder / record.LOG).exists() else "new"
        print(f"{state:<8} {job.folder}  {job.title}")
    if len(pending) < len(jobs):
        print("A dry run loads nothing, so it does not check finished runs against their weights, code and images.")


def complete(jobs: list[Job], run_all: RunAll, force: bool) -> tuple[list[Job], dict[str, str]]:
    """The jobs whose folders can be used, and the failures by run, the others among them."""
    if force:
        set_aside(jobs)
    unusable = _renew(jobs)
    jobs = [job for job in jobs if job.folder.name not in unusable]
    pending = _announce(jobs)
    write_plans(jobs)
    return jobs, unusable | (run_all(pending) if pending else {})


def raise_failures(failures: dict[str, str]) -> None:
    if failures:
        raise UserError("\n".join([f"{len(failures)} run(s) failed:", *(f"  {k}: {v}" for k, v in failures.items())]))


def finished_runs(jobs: list[Job], failures: dict[str, str]) -> list[Run]:
    """A damaged record is added to `failures`."""
    runs = []
    for job in jobs:
        try:
            if job.finished:
                runs.append(Run(record.read(job.folder / record.RESULTS), str(job.folder)))
        except UserError as error:
            failures[job.folder.name] = f"{error}. Remove its folder to run it again."
    return runs


def print_tables(jobs: list[Job], failures: dict[str, str]) -> None:
    comparisons = compare(with_places(finished_runs(jobs, failures)))
    for comparison in comparisons:
        print(f"\n{tables.main_table(comparison).to_text()}")
    for ablation in ablations.ablations(comparisons):
        print(f"\n{ablations.table(ablation).to_text()}")
