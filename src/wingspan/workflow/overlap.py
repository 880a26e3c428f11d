"""The finding `train-test-overlap`: test data that the model has met in training."""

import logging

import numpy as np

from wingspan.arrays import Floats
from wingspan.data.table.cells import RECORDING, Table
from wingspan.data.table.column import canonical
from wingspan.errors import counted
from wingspan.evaluation.copies import as_rows, chance_of_match, compared, exceeds, fingerprints
from wingspan.evaluation.findings import Finding, finding
from wingspan.model.scoring import Answers
from wingspan.workflow.problem import Problem

log = logging.getLogger(__name__)

_NOTABLE_SHARE = 0.005  # Of a table's test rows.


def check_overlap(problem: Problem, test: Answers, is_sample: bool) -> None:
    """Announce and record any overlap. `test` holds `fingerprints` as its outputs."""
    for found in _examples(problem, test.predicted) + _groups(problem, test.table):
        if is_sample:
            found["message"] = "In the sample: " + found["message"]
        log.warning(found["message"])
        problem.findings.append(found)


def _examples(problem: Problem, test: Floats) -> list[Finding]:
    x = compared(problem.inputs)
    known, counts = np.unique(fingerprints(x), return_counts=True)
    shared, are_rows = int(np.isin(test, known).sum()), as_rows(x) is not None
    if shared < max(1, _NOTABLE_SHARE * len(test) if are_rows else 0):
        return []
    # A new example meets its like in training no more often than training examples do.
    twinned = (counts[counts > 1].sum() + 1) / counts.sum()
    if not exceeds(shared, len(test) * min(twinned, chance_of_match(x) * counts.sum())):
        return []
    message = (
        f"The training data holds copies of {counted(shared, 'test example')} out of "
        f"{len(test):,}, which flatters the test score. Remove them from one side, or pass other "
        "data with --test."
    )
    return [finding("train-test-overlap", [], message)]


def _groups(problem: Problem, test: Table) -> list[Finding]:
    name = problem.roles.group
    if name is None or name == RECORDING or name not in test.columns:
        return []
    assert problem.table is not None
    known, held = (
        set(map(canonical, table.levels(name)[1])) - {""} for table in (problem.table, test)
    )
    if not (shared := known & held):
        return []
    message = (
        f"The training data holds {counted(len(shared), 'test group')} out of {len(held):,} in "
        f"{name!r}, so the test score is too good for new groups. Keep "
        "each group on one side, or pass other data with --test."
    )
    return [finding("train-test-overlap", [name], message)]
