"""The finding `leak`: columns that give the target away.

Strength alone does not mark a leak, since honest columns can be very strong. Each test looks for
the trace of a column that was made from the target, or the target from it.
"""

from collections.abc import Sequence

import numpy as np

from wingspan.arrays import Floats, Index, Labels
from wingspan.errors import listing
from wingspan.evaluation.dependence import dense
from wingspan.evaluation.findings import Finding, finding, options
from wingspan.evaluation.formulas import find_formula
from wingspan.evaluation.giveaways import NAMED, class_giveaways, quantity_giveaways
from wingspan.evaluation.variables import Variable
from wingspan.tasks import Task

_LEAST_ROWS = 20
_CELLS = 1_000_000
_MOST_TARGETS = 5


def leaks(inputs: Sequence[Variable], task: Task, y: Labels, groups: Index | None) -> list[Finding]:
    """Return one finding for each way in which a target is given away."""
    classes, targets = task.strata(y), task.as_numbers(y, _MOST_TARGETS)
    rows = _sample(classes, targets[:, 0], groups, int(np.clip(_CELLS // len(inputs), 200, 2000)))
    if len(rows) < _LEAST_ROWS:
        return []
    x = np.column_stack([column.at(rows) for column in inputs])
    types = np.array([column.type for column in inputs])
    found = []
    for k, name in enumerate(task.columns[:_MOST_TARGETS]):
        if classes is not None:
            written = task.classes
            is_numeric = written is not None and written.dtype != object
            values = np.asarray(written if is_numeric else range(task.outputs), float)[
                classes[rows]
            ]
            ways = class_giveaways(x, types, dense(classes[rows]), values)
        else:
            values = targets[rows, k]
            ways = quantity_giveaways(x, types, values, _drift(targets[:, k]))
        by_way = {way: [j for j in sorted(ways) if ways[j] == way] for way in ways.values()}
        numbers = np.setdiff1d(np.flatnonzero(np.isin(types, ["number", "date"])), list(ways))
        by_way |= _formula(x, numbers, values, is_curve=len(inputs) == len(numbers))
        found += [_leak([inputs[j].name for j in by_way[way]], name, way) for way in by_way]
    return found


def _sample(y: Index | None, values: Floats, groups: Index | None, size: int) -> Index:
    """Draw rows that are separate evidence: one of a group for each answer, and rare classes."""
    rows = np.random.default_rng(0).permutation(len(values))
    if groups is not None:
        answers = dense(values) if y is None else y
        keys = (groups.astype(np.int64) * (answers.max() + 1) + answers)[rows]
        rows = rows[np.sort(np.unique(keys, return_index=True)[1])]
    if y is None or len(rows) <= size:
        return rows[:size]
    rows = rows[np.argsort(y[rows], kind="stable")]
    place = np.arange(len(rows)) - np.searchsorted(y[rows], y[rows])  # Within its class.
    most = max(10, size // (y.max() + 1))
    return np.random.default_rng(0).permutation(rows[place < most][:size])


def _drift(y: Floats) -> float:
    """The share of the variance that the row before leaves unexplained, unless rows are sorted."""
    steps = np.diff(y)
    return float(np.mean(steps**2) / y.var()) if steps.min() < 0 < steps.max() else 1


def _formula(x: Floats, numbers: Index, y: Floats, is_curve: bool) -> dict[str, list[int]]:
    attempts = [("a weighted sum", x[:, numbers], y)]
    if (rows := y > 0).mean() > 0.9:
        parts = x[np.ix_(rows, numbers)]
        logs = np.log(np.where(parts > 0, parts, np.nan))
        attempts.append(("a product or ratio", logs, np.log(y[rows])))
    for what, parts, values in attempts:
        formula = find_formula(parts, values) if len(numbers) > 1 else None
        # Where every input is needed, the formula is the very thing to be learned.
        if formula and (formula.is_total or not is_curve or len(formula.terms) < x.shape[1]):
            return {f"it is {what}": sorted(numbers[formula.terms].tolist())}
    return {}


def _leak(columns: list[str], target: str, way: str) -> Finding:
    message = (
        f"{listing(columns)} {'gives' if len(columns) == 1 else 'give'} {target!r} away: {way}. "
        "The score is doubtful. Unless this is known at the time of a prediction, pass "
        f"{options('--drop', columns)}."
    )
    if way == NAMED:
        message += " If it names sets of related rows, such as sites, pass it as --group instead."
    return finding("leak", columns, message)
