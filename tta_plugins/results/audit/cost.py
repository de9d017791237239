"""Checking what a record says of its method's revision and cost, which no prediction shows."""

from tta_plugins.built_in import TITLES, WITHOUT_OPTIMIZER, revision_of_run
from tta_plugins.catalogue import REVISIONS
from tta_plugins.errors import UserError
from tta_plugins.results.record import Record, seal


def _check_built_in(record: Record) -> None:
    name, passes = record["method"], record.get("passes", {})
    newest = revision_of_run(REVISIONS.get(name, 1), record["hyperparameters"])
    for revision in (*record["earlier_revisions"], record["revision"]):
        if not 1 <= revision <= newest:
            raise UserError(f"{name} has no revision {revision} in this release of tta_plugins")
    learns = name not in WITHOUT_OPTIMIZER
    if learns != (record["trained_parameters"] > 0) or record["trained_parameters"] < 0:
        raise UserError(f"trained_parameters is {record['trained_parameters']}, which {name} cannot have")
    forward, backward = passes.get("forward", 1), passes.get("backward", 0)
    if forward < 1 or not 0 <= backward <= forward * learns:
        raise UserError(f"passes is {passes}, which {name} cannot have")


def check_cost(record: Record, must_be_sealed: bool) -> None:
    if record["method"] in TITLES:
        _check_built_in(record)
    if (must_be_sealed or "seal" in record) and record.get("seal") != seal(record):
        raise UserError("its revision, passes, parameters or list of hyperparameters changed after the run")
