"""The findings that are known before any model is fitted."""

from typing import TYPE_CHECKING

from wingspan.arrays import Index
from wingspan.data.table.cells import POSITION
from wingspan.data.table.notation import Notation
from wingspan.data.table.schema import TableSchema
from wingspan.evaluation import structure, variables
from wingspan.evaluation.copies import duplicates
from wingspan.evaluation.findings import Finding, imbalance, rare_classes, similar_labels
from wingspan.evaluation.leaks import leaks

if TYPE_CHECKING:
    from wingspan.workflow.problem import Problem


def check(
    problem: "Problem", copies: Index | None, notation: Notation, metric: str | None
) -> list[Finding]:
    """Return the findings, the gravest first."""
    task, found = problem.task, _of_columns(problem, copies, notation)
    found += duplicates(copies, problem.dependence, "row" if problem.has_matrix else "example")
    if (classes := task.strata(problem.y)) is not None:
        if metric in (None, "accuracy", "log_loss", "roc_auc"):  # The others weigh rare classes.
            found += imbalance(task, classes, problem.weights)
        found += rare_classes(task, classes) + similar_labels(task)
    return found


def _of_columns(problem: "Problem", copies: Index | None, notation: Notation) -> list[Finding]:
    table, schema, roles = problem.table, problem.schema, problem.roles
    assert table is not None
    if POSITION in table.columns:  # Samples are split by recording or by time, never at random.
        return []
    inputs = variables.features(schema, problem.matrix) if isinstance(schema, TableSchema) else []
    channels = [column.name for column in schema.input_columns]
    taken = {*problem.task.columns, *vars(roles).values(), *channels}
    spare = [name for name in table.columns if name not in taken]
    columns = inputs + variables.unused(table, spare, notation)

    identifier, groups = None, problem.dependence.groups
    if not roles.group:
        identifier = structure.find_identifier(columns, inputs, problem.task, problem.y, copies)
    if identifier:
        groups = structure.groups_of(identifier)
    found = leaks(inputs, problem.task, problem.y, groups) if inputs else []
    found += structure.groups(identifier)
    return found + ([] if roles.time else structure.time_order(columns, bool(roles.group)))
