"""A published setting as a sweep: the methods that learn nothing first, then the rest, and the verdicts after each."""

from dataclasses import dataclass
from pathlib import Path

from tta_plugins.catalogue import run_name
from tta_plugins.config.files import PACKAGED_CONFIGS, Layer
from tta_plugins.data.registry import facts_of
from tta_plugins.errors import UserError, choose
from tta_plugins.records.record import revision_label
from tta_plugins.report import published
from tta_plugins.report.comparison import Row, grouped
from tta_plugins.report.formats import Grid
from tta_plugins.report.published import Setting, citations, literature
from tta_plugins.run.plan import hyperparameters
from tta_plugins.sweep import launch
from tta_plugins.sweep.grid import Job, plan_sweep

# They change no answer, or else the record tells better than the config whether they are the published ones.
_FREE_KEYS = (
    *("DATA_DIR", "CKPT_DIR", "SAVE_DIR", "DEVICE", "DETERMINISM", "RNG_SEED", "DESC", "LOGGER"),
    *("SPEED.", "CUDNN.", "CORRUPTION."),
    *("TEST.NUM_WORKERS", "TEST.CLEAN_AFTER", "TEST.SHUFFLE", "TEST.BATCH_SIZE", "SETTING", "MODEL.SAVE_ADAPTED"),
    *("MODEL.MEMBERS", "MODEL.ARCH", "MODEL.WEIGHTS", "MODEL.CKPT_PATH"),
)


@dataclass
class Reproduction:
    name: str
    setting: Setting
    jobs: list[Job]
    changed_keys: dict[str, list[str]]  # by method
    methods: dict[int, str]  # the name of each row, by the place of its config in the sweep

    def method_of(self, job: Job) -> str:
        return self.methods[job.place[0]]


def _changed_keys(job: Job, standard: Job) -> list[str]:
    given, wanted = job.config.values, standard.config.values
    unread = () if "SOURCE.NUM_SAMPLES" in hyperparameters(job.config) else ("CLEAN_DIR", "SOURCE.")
    changed = [key for key in given if given[key] != wanted.get(key) and not key.startswith((*_FREE_KEYS, *unread))]
    return [f"{key}: {given[key]!r}, not {wanted.get(key)!r}" for key in changed]


def plan(typed: str, overrides: Layer, methods: list[str]) -> Reproduction:
    name = choose("published setting", typed, literature().settings)
    if "MODEL.ADAPTATION" in overrides:
        raise UserError("Choose methods with --methods, not MODEL.ADAPTATION.")
    file = str(PACKAGED_CONFIGS / f"sweeps/reproduce_{name}.yaml")
    setting, standard = literature().settings[name], {job.place[0]: job for job in plan_sweep(file, {})[0]}
    rows = {place: run_name(job.config.values) for place, job in standard.items()}
    wanted = {*setting.first, *(choose("method", method, rows.values()) for method in methods or rows.values())}
    jobs, failures = plan_sweep(file, overrides)
    files = {standard[place].config["MODEL.ADAPTATION"] for place, row in rows.items() if row in wanted}
    launch.raise_failures({title: why for title, why in failures.items() if Path(title.split()[0]).stem in files})
    jobs = [job for job in jobs if rows[job.place[0]] in wanted]
    changed = {rows[job.place[0]]: _changed_keys(job, standard[job.place[0]]) for job in jobs}
    return Reproduction(name, setting, jobs, changed, rows)


def describe(planned: Reproduction) -> None:
    """For a dry run."""
    launch.list_jobs(planned.jobs)
    figures = {method: figure for method, figure in planned.setting.rows.items() if method in planned.changed_keys}
    rows = [[method, f"{f.mean:.1f}", f"{f.tolerance:g}", ", ".join(f.sources)] for method, f in figures.items()]
    notes = [f"{source}: {text}" for source, text in citations(list(figures.values())).items()]
    title, header = f"{planned.setting.heading} in %, as published", ["method", "mean", "tolerance", "from"]
    print(f"\n{Grid(title, header, rows, [*notes, planned.setting.note]).to_text()}")
    print("\nDownloads, unless they are there already:")
    for line in (planned.setting.weights, *facts_of(planned.setting.dataset).downloads):
        print(f"  {line}")


def _judged(planned: Reproduction, jobs: list[Job], failures: dict[str, str]) -> Grid:
    rows, changed = {}, {}
    for own in grouped(jobs, planned.method_of):
        method, revision = planned.method_of(own[0]), own[0].config.revision
        if runs := launch.finished_runs(own, failures):
            rows[method] = row = Row(runs, runs[0].record["combine"])
            outdated = [label for label in map(revision_label, row.records) if label != f"revision {revision}"]
            changed[method] = planned.changed_keys[method] + [f"a run of {old}, not of {revision}" for old in outdated]
    judged = published.judge(planned.name, planned.setting, rows, changed)
    print(f"\n{judged.to_text()}\n", flush=True)
    return judged


def run(planned: Reproduction, run_all: launch.RunAll, force: bool) -> None:
    if force:
        launch.set_aside(planned.jobs)
    # One seed of each method that learns nothing.
    first = [next(job for job in planned.jobs if planned.method_of(job) == name) for name in planned.setting.first]
    jobs, failures = launch.complete(first, run_all, force=False)
    launch.raise_failures(failures)  # the others would fail for the same reason
    judged = _judged(planned, jobs, failures)
    if len(planned.jobs) > len(jobs):
        jobs, failures = launch.complete(planned.jobs, run_all, force=False)
        judged = _judged(planned, jobs, failures)
    launch.raise_failures(failures)
    failing = (published.DIFFERS, published.NOT_COMPARABLE)
    if failed := [name for name, *_, verdict in judged.rows if verdict in failing]:
        raise UserError(f"Not reproduced: {', '.join(failed)}.")
