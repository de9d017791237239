"""A sweep's finished runs: checking that they still stand for their configs, or putting them aside."""

import warnings
from typing import Any

from tta_plugins.config.loading import Config
from tta_plugins.errors import UserError
from tta_plugins.results import record
from tta_plugins.run import provenance
from tta_plugins.run.folder import holding, move_aside
from tta_plugins.run.inputs import Inputs
from tta_plugins.run.naming import hyperparameters
from tta_plugins.sweep.planning import Job
from tta_plugins.utils.files import fingerprint

_NAMING_INPUTS = (
    *("CORRUPTION.", "SOURCE.", "SETTING", "DATA_DIR", "CKPT_DIR", "CLEAN_DIR", "TEST.CLEAN_AFTER"),
    *("MODEL.MEMBERS", "MODEL.ARCH", "MODEL.WEIGHTS", "MODEL.CKPT_PATH"),
)


def _describe(config: Config, known: dict[str, provenance.Provenance]) -> dict[str, Any]:
    """Runs that differ by seed or by method alone share one loading of their members and images."""
    named = {key: value for key, value in config.values.items() if key.startswith(_NAMING_INPUTS)}
    key = fingerprint(named, config.method.needs_source(config.method_arguments()), config.method.needs_source_labels)
    if key not in known:
        with warnings.catch_warnings(action="ignore"):  # the run has given them
            known[key] = provenance.Provenance(Inputs(config, only_to_check=True))
    return known[key].described | {
        "hyperparameters": hyperparameters(config, known[key].has_transformer),
        "inputs": known[key].described["inputs"] | {"method's code": provenance.method_code(config)},
    }


def stale(jobs: list[Job]) -> dict[str, str]:
    """Why each finished run that cannot be used cannot, by its folder's name."""
    known: dict[str, provenance.Provenance] = {}
    reasons = {}
    for job in jobs:
        if job.finished:
            try:
                found = record.read(job.folder / record.RESULTS)
                provenance.require_current(found, _describe(job.config, known), job.folder)
            except (UserError, OSError) as error:
                reasons[job.folder.name] = str(error)
            else:
                for doubt in provenance.doubts(found, job.config.revision):
                    print(f"{job.folder.name}: {doubt}")
    return reasons


def set_aside(jobs: list[Job]) -> None:
    for job in jobs:
        if job.folder.exists():
            with holding(job.folder):
                move_aside(job.folder)
