"""The findings that are known before any model is fitted."""

from typing import TYPE_CHECKING

from wingspan.arrays import Index
from wingspan.data.table.cells import POSITION
from wingspan.data.table.notation import Notation
from wingspan.data.table.schema import Schema
from wingspan.evaluation import structure, variables
from wingspan.evaluation.copies import duplicates
from wingspan.evaluation.findings import Finding, imbalance, rare_classes, similar_labels
from wingspan.evaluation.leaks import leaks
from wingspan.tasks.labels import Classes

if TYPE_CHECKING:
    from wingspan.workflow.problem import Problem


def check(
    problem: "Problem", copies: Index | None, notation: Notation, metric: str | None
) -> list[Finding]:
    """The gravest first. Nothing in the problem is changed."""
    target, y = problem.target, problem.y
    found = _of_columns(problem, copies, notation)
    found += duplicates(copies, problem.dependence, problem.kind == "table")
    if isinstance(target, Classes):
        if metric in (None, "accuracy", "log_loss", "roc_auc"):  # The others weigh rare classes.
            found += imbalance(target, y, problem.weights)
        found += rare_classes(target, y) + similar_labels(target)
    return found


def _of_columns(problem: "Problem", copies: Index | None, notation: Notation) -> list[Finding]:
    table, schema, roles = problem.table, problem.schema, problem.roles
    assert table is not None
    if POSITION in table.columns:  # Samples are split by recording or by time, never at random.
        return []
    inputs = variables.features(schema, problem.x) if isinstance(schema, Schema) else []
    channels = getattr(schema, "names", [])
    taken = {*problem.target.columns, *vars(roles).values(), *channels, *(v.name for v in inputs)}
    spare = [name for name in table.columns if name not in taken]
    columns = inputs + variables.unused(table, spare, notation)

    identifier, groups = None, problem.dependence.groups
    if not roles.group:
        identifier = structure.find_identifier(columns, inputs, problem.y, copies)
    if identifier:
        groups = structure.groups_of(identifier)
    found = leaks(inputs, problem.target, problem.y, groups) if inputs else []
    found += structure.groups(identifier)
    return found + ([] if roles.time else structure.time_order(columns, bool(roles.group)))
