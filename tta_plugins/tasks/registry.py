"""Every task, and finding one: by a data set's `task`, by a record's metric, or by what a model returns."""

from collections.abc import Mapping
from typing import Any

from tta_plugins.errors import UserError
from tta_plugins.tasks.classification import Classification
from tta_plugins.tasks.multi_label import PREFIX, MultiLabel
from tta_plugins.tasks.segmentation import Segmentation
from tta_plugins.tasks.task import Metric, Task

TASKS: dict[str, Task] = {task.name: task for task in (Classification(), Segmentation())}
USUAL_TASK = TASKS["classification"]  # until a data set or a batch tells


def task_named(name: str) -> Task:
    if not name.startswith(PREFIX):
        return TASKS[name]
    _, base, labels = name.split()
    return MultiLabel(TASKS[base], int(labels))


def task_of_record(record: Mapping[str, Any]) -> Task:
    for task in TASKS.values():
        if task.metric.name == record["metric"]:
            return task
    raise UserError(f"its metric {record['metric']!r} needs a newer release of tta_plugins")


def metric_of_entry(entry: Mapping[str, Any]) -> Metric:
    """A submission's entry states its figure as `mean_<metric>`."""
    stated = [task.metric for task in TASKS.values() if f"mean_{task.metric.name}" in entry]
    if len(stated) != 1:
        raise UserError(f"the entry {entry['name']!r} must state the mean of one metric")
    return stated[0]


def task_of_outputs(model: str, outputs: Any) -> Task:
    """Refuses a model whose outputs are no task's logits."""
    is_tensor = hasattr(outputs, "detach")
    found = [task for task in TASKS.values() if is_tensor and task.takes(outputs)]
    if not found:
        wanted = " or ".join(f"{task.model_noun}'s {task.output_shape}" for task in TASKS.values())
        given = f"the shape {tuple(outputs.shape)}" if is_tensor else f"a {type(outputs).__name__}"
        raise UserError(
            f"{model} must return one tensor of logits, {wanted}, and returns {given}. If the logits are part of "
            "that, wrap it in a module whose forward picks them. Detectors are not supported."
        )
    return found[0]
