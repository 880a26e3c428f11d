"""What is settled by looking at the data before any model is fitted: the split, and findings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from wingspan.arrays import Index
from wingspan.data.table.cells import BOOKKEEPING, POSITION, RECORDING
from wingspan.data.table.notation import Notation
from wingspan.data.table.schema import TableSchema
from wingspan.evaluation import structure, suspects, variables
from wingspan.evaluation.copies import duplicates
from wingspan.evaluation.findings import Finding, imbalance, rare_classes, similar_labels
from wingspan.evaluation.leaks import leaks
from wingspan.evaluation.variables import Variable
from wingspan.workflow.cycles import without_unseen_cycles
from wingspan.workflow.options import Options
from wingspan.workflow.splitting import is_order_unexplained, with_inferred_split

if TYPE_CHECKING:
    from wingspan.workflow.problem import Problem


def examined(
    problem: "Problem",
    copies: Index | None,
    alike: Index | None,
    notation: Notation,
    options: Options,
) -> "Problem":
    """Return the problem with its split chosen and its findings added, the gravest first.

    `alike` joins the copies, and also the rows that share a text or a file.
    """
    task, roles, table = problem.task, problem.roles, problem.table
    assert table is not None
    inputs, spare = _columns(problem, notation)
    columns, found = inputs + spare, list[Finding]()
    may_infer = options.split == "auto" and roles.group in (None, RECORDING) and not roles.time
    if POSITION in table.columns:  # Samples are split by recording or by time, never at random.
        if may_infer and roles.group:
            people = structure.owners_of_recordings(spare, np.asarray(table.columns[RECORDING]))
            problem = with_inferred_split(problem, spare, people, alike)
    else:
        identifiers = []
        if not roles.group:
            identifiers = structure.find_identifiers(columns, inputs, task, problem.y, copies)
        if may_infer:
            problem = with_inferred_split(problem, columns, identifiers, alike)
        problem = replace(problem, clocks=_clocks(problem, columns))
        if identifiers and suspects.crossed(columns):  # New rows will pair the same ones anew.
            identifiers = []
        found = _of_columns(problem, inputs, columns, identifiers[:1])

    found += duplicates(copies, problem.dependence, "row" if problem.has_matrix else "example")
    if (classes := task.strata(problem.y)) is not None:
        # The other metrics give rare classes their weight.
        if options.metric in (None, "accuracy", "log_loss", "roc_auc"):
            found += imbalance(task, classes, problem.weights)
        found += rare_classes(task, classes) + similar_labels(task)
    return without_unseen_cycles(replace(problem, findings=problem.findings + found))


def _columns(problem: "Problem", notation: Notation) -> tuple[list[Variable], list[Variable]]:
    """Return the columns of a table that are inputs, and the columns that nothing uses."""
    table, schema = problem.table, problem.schema
    assert table is not None
    inputs = variables.features(schema, problem.matrix) if isinstance(schema, TableSchema) else []
    channels = [column.name for column in schema.input_columns]
    taken = {*problem.task.columns, *vars(problem.roles).values(), *channels, *BOOKKEEPING}
    spare = [name for name in table.columns if name not in taken]
    return inputs, variables.unused(table, spare, notation)


def _clocks(problem: "Problem", columns: Sequence[Variable]) -> list[suspects.Suspect]:
    """Return each order of the rows along which an input may trend."""
    found = suspects.clocks(columns)
    if problem.dependence.times is not None:
        found.append(suspects.Suspect("time", None, problem.dependence.times))
    if is_order_unexplained(problem, []):
        found.append(suspects.row_order(len(problem.y)))
    return found


def _of_columns(
    problem: "Problem",
    inputs: Sequence[Variable],
    columns: Sequence[Variable],
    identifiers: Sequence[Variable],
) -> list[Finding]:
    groups, inferred = problem.dependence.groups, problem.inferred_split
    for identifier in identifiers:
        groups = structure.groups_of(identifier.at(slice(None)))
    found = leaks(inputs, problem.task, problem.y, groups) if inputs else []
    is_grouped = bool(inferred and inferred.suspect.by == "group")
    if not is_grouped:
        found += map(structure.groups, identifiers)
    if not problem.roles.time and problem.dependence.times is None:
        found += structure.time_order(columns, bool(problem.roles.group) or is_grouped)
    return found
