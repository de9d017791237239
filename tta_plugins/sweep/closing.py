"""The tables that close a sweep."""

from tta_plugins.errors import UserError
from tta_plugins.results import ablations, record, tables
from tta_plugins.results.comparison import Run
from tta_plugins.results.grouping import compare
from tta_plugins.results.plans import with_places
from tta_plugins.sweep.planning import Job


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
        grid = tables.by_corruption(comparison) if comparison.has_labels else tables.by_health(comparison)
        print(f"\n{grid.to_text()}")
    for ablation in ablations.ablations(comparisons):
        print(f"\n{ablations.table(ablation).to_text()}")
