"""What a model predicts. A new task is one subclass of `Task` and one entry in `_TASKS`."""

from collections.abc import Sequence
from pkgutil import resolve_name

from wingspan.data.table.cells import Table
from wingspan.data.table.notation import Notation
from wingspan.tasks.base import Goal, Prediction, Task
from wingspan.tasks.classification import Classification
from wingspan.tasks.regression import Regression

__all__ = [
    "TASKS",
    "Classification",
    "Goal",
    "Prediction",
    "Regression",
    "Task",
    "infer_task",
    "is_loss",
]

# A task that is not stated is the first of these that suits the labels.
_TASKS = [
    "wingspan.tasks.multilabel:Multilabel",
    "wingspan.tasks.forecast:Forecast",
    "wingspan.tasks.classification:Classification",
    "wingspan.tasks.regression:Regression",
]
TASKS: dict[str, type[Task]] = {task.name: task for task in map(resolve_name, _TASKS)}


def infer_task(table: Table, columns: Sequence[str], notation: Notation) -> type[Task]:
    return next(task for task in TASKS.values() if task.suits(table, columns, notation))


def is_loss(metric: str) -> bool:
    """Whether a lower value of the metric is the better one."""
    is_listed = any(metric.partition(":")[0] in task.losses for task in TASKS.values())
    return is_listed or metric.endswith(("_loss", "_error"))
