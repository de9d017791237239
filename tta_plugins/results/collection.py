"""Finding the runs under a folder."""

import re
import zipfile
from pathlib import Path

from tta_plugins.errors import UserError
from tta_plugins.results import record, submission
from tta_plugins.results.comparison import Run, labelled
from tta_plugins.results.plans import PLANS, with_places


def _is_submission(path: Path) -> bool:
    """Whatever it was named. A run's own predictions and checkpoints are zip files too."""
    return path.suffix.lower() == ".zip" or (path.suffix not in (".npz", ".pt") and zipfile.is_zipfile(path))


def collect(root: Path, submissions: bool) -> tuple[list[Run], list[str]]:
    """The finished runs, and a line for each one that is damaged or missing.

    For a report, `submissions` adds the runs in archives, and those without labels.
    """
    if not root.exists():
        raise UserError(f"There is no folder {root}.")
    paths = [root] if root.is_file() else sorted(root.rglob("*"))
    replaced = {path for path in paths if re.search(rf"\{record.REPLACED}\d+$", path.name) and path.is_dir()}
    paths = [path for path in paths if replaced.isdisjoint(path.parents)]
    runs, problems = [], [f"Left out: {folder} was replaced by a forced run." for folder in sorted(replaced)]
    for path in paths:
        try:
            if path.name == record.RESULTS:
                run = Run(record.read(path), str(path.parent))
                if not (submissions or labelled(run.record)):
                    raise UserError(f"{path.parent} has no labels, so no error")
                runs.append(run)
            elif submissions and _is_submission(path):
                runs += submission.verify(path)[1]
        except (UserError, OSError) as error:
            problems.append(f"Skipped: {error}")
    started = {path.parent for path in paths if path.name == record.LOG}
    plans = [path for path in paths if path.parent.name == PLANS and path.suffix == ".yaml"]
    for folder in sorted(started | {path.parent.parent / path.stem for path in plans}):
        if not (folder / record.RESULTS).exists():
            problems.append(f"Missing: {folder} {'is unfinished' if folder in started else 'has not started'}.")
    if not runs:
        raise UserError("\n".join([f"There are no finished runs in {root}.", *problems]))
    return with_places(runs), problems
