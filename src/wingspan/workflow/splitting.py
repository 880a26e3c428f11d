"""`--split auto`: taking a stricter split where the data shows that a random one would flatter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.table.cells import RECORDING
from wingspan.evaluation import structure, suspects
from wingspan.evaluation.copies import bind_copies
from wingspan.evaluation.dependence import Dependence, dense
from wingspan.evaluation.importance import sample
from wingspan.evaluation.split_test import LEAST_ROWS, MOST_ROWS, Flattery, flattery
from wingspan.evaluation.splits import make_folds
from wingspan.evaluation.suspects import Suspect
from wingspan.evaluation.variables import Variable

if TYPE_CHECKING:
    from wingspan.workflow.problem import Problem

_MOST_TARGETS = 8
# A column is a better reason than the row order, which usually follows some column.
_PREFERENCE = {"group": 1, "time": 1, "order": 0.4}


@dataclass(frozen=True)
class InferredSplit:
    """The split that `auto` took in place of the random one."""

    suspect: Suspect
    reason: str
    replaced: Dependence  # What `--split random` would have been bound by.


def with_inferred_split(
    problem: "Problem",
    columns: Sequence[Variable],
    identifiers: Sequence[Variable],
    copies: Index | None,
) -> "Problem":
    """Return the problem under the split that flatters least, which may be the one that it has."""
    if not problem.has_matrix:
        # Networks learn to recognise people and scenes, which the test's small model cannot.
        named = suspects.identifiers(list(filter(structure.is_named, identifiers)))
        for suspect in named:
            if _can_validate(problem, suspect, copies):
                reason = f"{suspect.column!r} names the source of several {problem.schema.noun}s"
                return _bound(problem, suspect, reason, copies)
    if problem.schema.labels_each_sample or len(problem.y) < LEAST_ROWS:
        return problem

    pair = suspects.crossed(columns)
    targets = problem.task.as_numbers(problem.y, _MOST_TARGETS)
    rows = np.arange(len(targets)) if copies is None else np.unique(copies, return_index=True)[1]
    if pair:  # Users come and go, each with a burst of rows, and that alone is no drift.
        targets = _without_means(targets, dense(pair[0].values))
        rows = rows[sample(len(rows), MOST_ROWS)]
    found = [] if pair else suspects.identifiers(identifiers)
    found += suspects.clocks(columns)
    if not pair and is_order_unexplained(problem, columns):
        found.append(suspects.row_order(len(problem.y)))

    types = problem.schema.feature_types or ["number"] * problem.x.shape[-1]
    usable = np.flatnonzero([each != "text" for each in types])
    tests = [
        (each, flattery(each, problem.x, usable, _features_of(problem, each), targets, rows))
        for each in found
    ]
    tests.sort(key=lambda test: -max(test[1]) * _PREFERENCE[test[0].by])
    for suspect, result in tests:
        if result.is_clear and _can_validate(problem, suspect, copies):
            return _bound(problem, suspect, _reason(suspect, result), copies)
    return problem


def is_order_unexplained(problem: "Problem", columns: Sequence[Variable]) -> bool:
    """Say whether the row order may be that of time, since no label or input sorts the rows."""
    classes = problem.strata(slice(None))
    labels = problem.task.as_numbers(problem.y, 1)[:, 0] if classes is None else classes
    if suspects.is_sorted(labels, are_levels=classes is not None):
        return False
    return not any(map(suspects.sorts_rows, columns))


def describe_split(problem: "Problem") -> dict[str, Any]:
    """Return what a summary says of how the rows were split."""
    group, time = split_columns(problem)
    by = "group" if group else "random"
    if problem.dependence.times is not None:
        by = "time" if time else "order"
    columns = [name for name in (group, time) if name and name != RECORDING]
    reason = {"reason": problem.inferred_split.reason} if problem.inferred_split else {}
    return {"rule": split_rule(problem), "by": by, "columns": columns, **reason}


def split_columns(problem: "Problem") -> tuple[str | None, str | None]:
    """Return the group column and the time column that bind the split, whoever named them."""
    if problem.inferred_split is None:
        return problem.roles.group, problem.roles.time
    suspect = problem.inferred_split.suspect
    return (suspect.column, None) if suspect.by == "group" else (None, suspect.column)


def split_rule(problem: "Problem") -> str:
    """Return the words that follow "split" in a message."""
    (group, time), dependence = split_columns(problem), problem.dependence
    rules = []
    if group:
        rules.append("by recording" if group == RECORDING else f"by {group!r}")
    if dependence.times is not None:
        rules.append(f"in the order of {time!r}" if time else "in the order of the rows")
    if rules:
        return " and ".join(rules)
    random = "at random within each class" if problem.task.class_names else "at random"
    return random + ("" if dependence.groups is None else ", with identical rows kept together")


def _features_of(problem: "Problem", suspect: Suspect) -> Index:
    names = [column.name for column in problem.schema.input_columns for _ in column.feature_types]
    return np.flatnonzero([name == suspect.column for name in names])


def _without_means(targets: Floats, groups: Index) -> Floats:
    sums = np.column_stack([np.bincount(groups, column) for column in targets.T])
    return np.asarray(targets - (sums / np.bincount(groups)[:, None])[groups])


def _dependence(problem: "Problem", suspect: Suspect, copies: Index | None) -> Dependence:
    own = replace(problem.dependence, groups=None, only_copies=False)
    return bind_copies(suspect.bind(own), copies)


def _can_validate(problem: "Problem", suspect: Suspect, copies: Index | None) -> bool:
    """A split is of no use if its validation rows have classes that its training rows lack."""
    classes = problem.strata(slice(None))
    folds = make_folds(_dependence(problem, suspect, copies), None, 5, 0)
    if len(folds) < 2 or classes is None:
        return len(folds) >= 2
    known = np.concatenate([np.isin(classes[valid], classes[train]) for train, valid in folds])
    scored = np.concatenate([classes[valid] for _, valid in folds])
    return bool(known.mean() >= 0.9 and np.ptp(scored) > 0)


def _bound(problem: "Problem", suspect: Suspect, reason: str, copies: Index | None) -> "Problem":
    inferred = InferredSplit(suspect, reason, problem.dependence)
    dependence = _dependence(problem, suspect, copies)
    return replace(problem, dependence=dependence, inferred_split=inferred)


def _reason(suspect: Suspect, found: Flattery) -> str:
    along = repr(suspect.column) if suspect.column else "the order of the rows"
    if found.shared < found.size:
        return f"the link between the inputs and the target changes with {along}"
    related = {
        "group": f"rows with the same {along}",
        "time": f"rows that are close in {along}",
        "order": "neighbouring rows",
    }[suspect.by]
    return f"{related} have {found.shared:.0%} of their error in common"
