"""Single columns that give a target away, each with the way in which it does.

Rows are sorted by a column, and each is compared with the next. No row is judged by itself, so a
column gains nothing from having many values.
"""

import numpy as np
import pandas as pd
from scipy.special import bdtr
from scipy.stats import hypergeom

from wingspan.arrays import Floats, Index
from wingspan.evaluation.dependence import dense
from wingspan.evaluation.formulas import ordinary
from wingspan.evaluation.variables import neighbours, ranks, standardised

_SUSPECTS = 40
_LUCK = 1e-4  # The chance of a false alarm from unrelated columns, shared among them all.

# How often neighbours may differ in class, as a share of how often any two rows do.
_RECODED, _MAPPED, _HONEST = 0.13, 0.03, 0.35

# Shares of a quantity's variance that may be left unexplained.
_COPY = 0.015  # By a column on the target's own scale.
_ECHO = 0.005  # By one that also takes in what the other columns say of the target.
_EXACT = 2e-4

_COPIED = "the values are a copy of it, or nearly"
_TRANSFORMED = "the values rise and fall with it almost exactly"
NAMED = "each value goes with one answer"
_FILLED = "whether a cell is filled or set tells one class from the rest"


def class_giveaways(x: Floats, types: np.ndarray, y: Index, values: Floats) -> dict[int, str]:
    """`y` numbers the classes, and `values` are the labels as numbers."""
    if not y.any():
        return {}
    luck, ways = _LUCK / x.shape[1], {}
    after = y[np.argsort(x, axis=0, kind="stable")]
    for j in _suspects(np.mean(after[1:] != after[:-1], axis=0), types):
        rows = ~np.isnan(x[:, j])
        if not _is_telling(rows, y):
            continue
        column, is_number = x[rows, j], types[j] != "category"
        if _maps(column, y[rows], is_number, luck):
            ways[j] = NAMED
        elif is_number and _separates(column, y[rows], luck):
            if _noise(column, values[rows]) <= 3 * _COPY:
                ways[j] = _COPIED
            elif x.shape[1] > 1 and (_is_cut(column, y[rows]) or _stands_out(x, types, y, j)):
                ways[j] = "the classes lie in separate ranges of the values"
    return dict.fromkeys(_flags(x, y, luck), _FILLED) | ways


def quantity_giveaways(x: Floats, types: np.ndarray, y: Floats, drift: float) -> dict[int, str]:
    """`drift` is what the row before leaves unexplained, as an honest lagged column would."""
    scores = ranks(y[:, None])[:, 0]
    after = scores[np.argsort(x, axis=0, kind="stable")]
    suspects = _suspects(np.mean(np.diff(after, axis=0) ** 2, axis=0), types)
    strength = np.abs(scores @ standardised(x)) / len(y)
    has_signal = bool(np.any((strength > 4 / len(y) ** 0.5) & (strength < 0.95)))
    tolerance = max(_EXACT, min(_ECHO, drift / 4)) if has_signal else _EXACT
    ways = {}
    for j in suspects:
        rows = ~np.isnan(x[:, j])
        if not _is_telling(rows, y):
            continue
        column, own = x[rows, j], y[rows]
        if types[j] != "category":
            if _noise(column, own) <= max(_EXACT, min(_COPY, drift / 4)):
                ways[j] = _COPIED
            elif _scatter(column, own) <= tolerance:
                ways[j] = _TRANSFORMED
        if j not in ways and _bins(column, own):
            ways[j] = "each value stands for its own range of the target"
    # Where nothing else could be learned from, these are the arguments of a curve.
    is_curve = len(ways) == x.shape[1] and _COPIED not in ways.values()
    return {} if is_curve else ways


def _suspects(roughness: Floats, types: np.ndarray) -> list[int]:
    order = np.argsort(roughness, kind="stable")
    return list(order[types[order] != "text"][:_SUSPECTS].tolist())


def _is_telling(rows: np.ndarray, y: np.ndarray) -> bool:
    """Whether enough rows are filled, and enough of them have another answer than most."""
    own = y[rows]
    return bool(
        len(own) >= max(20, 0.3 * len(y)) and np.sum(own != np.sort(own)[len(own) // 2]) >= 5
    )


def _impurity(y: Index) -> float:
    """The chance that two rows differ in class."""
    return float(1 - np.sum((np.bincount(y) / len(y)) ** 2))


def _is_steady(changes: int, pairs: int, y: Index, tolerance: float, luck: float) -> bool:
    """Whether the class changes too seldom for luck and, if at all, for an honest column."""
    impurity = _impurity(y)
    return bool(
        changes <= tolerance * impurity * pairs
        and bdtr(changes, pairs, impurity) < luck
        and (not changes or bdtr(changes, pairs, _HONEST * impurity) < 1e-3)
    )


def _maps(column: Floats, y: Index, is_number: bool, luck: float) -> bool:
    """Whether rows with one value have one class."""
    a, b = neighbours(column)
    same, changes = column[a] == column[b], y[a] != y[b]
    levels, classes = int(np.sum(~same)) + 1, len(np.unique(y))
    is_recoded = levels <= classes + 1
    # A coarse measurement has its classes in stretches, which a code has not.
    is_measure = (
        is_number and not is_recoded and changes[~same].sum() < max(classes + 2, levels / 5)
    )
    if is_measure or same.mean() < 0.5:
        return False
    tolerance = _RECODED if is_recoded else _MAPPED
    return _is_steady(int(changes[same].sum()), int(same.sum()), y, tolerance, luck)


def _separates(column: Floats, y: Index, luck: float) -> bool:
    a, b = neighbours(column)
    needless = int(np.sum(y[a] != y[b])) - (len(np.unique(y)) - 1)
    return _is_steady(needless, len(a), y, _RECODED, luck)


def _is_cut(values: Floats, parts: Index) -> bool:
    """Whether parts were made by cutting the values: they never overlap, and yet they touch.

    Natural clusters that do not overlap thin out towards each other.
    """
    a, b = neighbours(values)
    edges = np.flatnonzero(parts[a] != parts[b]) + 1
    ordered = values[np.append(a, b[-1])]
    if len(edges) != len(np.unique(parts)) - 1 or (ordered[edges] == ordered[edges - 1]).any():
        return False
    sizes = np.diff(edges, prepend=0, append=len(values))
    reach = np.minimum(np.minimum(sizes[:-1], sizes[1:]) // 4, 50)
    edges, reach = edges[reach >= 10], reach[reach >= 10]
    if not len(edges):
        return False
    before, across, after = np.diff([ordered[edges + k * reach] for k in (-3, -1, 1, 3)], axis=0)
    grain = np.diff(np.unique(ordered)).min()
    return bool(np.mean(across <= 1.5 * np.maximum(before, after) + grain) > 0.5)


def _stands_out(x: Floats, types: np.ndarray, y: Index, j: int) -> bool:
    """Whether a column parts the classes as no other does. Natural clusters show in several."""
    numbers = np.flatnonzero(np.isin(types, ["number", "date"]))
    numbers = np.append(numbers[numbers != j][:100], j)
    frame = pd.DataFrame(x[:, numbers])
    within = (frame - frame.groupby(y).transform("mean")).var().to_numpy()
    shares = within / np.maximum(frame.var().to_numpy(), 1e-300)
    if len(numbers) == 1 or shares[-1] < 5e-4:
        return bool(shares[-1] < 0.05)
    has_usual_noise = (
        np.mean((within[:-1] < 4 * within[-1]) & (within[-1] < 4 * within[:-1])) >= 0.5
    )
    return not has_usual_noise and bool(np.mean(shares[:-1] > 20 * shares[-1]) > 0.5)


def _flags(x: Floats, y: Index, luck: float) -> list[int]:
    """Columns that are filled, blank or off their usual value for one class alone."""
    counts = np.bincount(y)
    members = (y[:, None] == np.argsort(-counts)[:50]).astype(np.float32)
    sizes = members.sum(axis=0, dtype=np.float64)[:, None]
    missing, least, most = np.isnan(x), np.fmin.reduce(x), np.fmax.reduce(x)
    # A measurement may rest at zero in some of many classes. A flag has no third value.
    may_rest = (len(counts) == 2) | np.all((x == least) | (x == most), axis=0)
    found = np.zeros(x.shape[1], bool)
    for marks, recall, allowed in [
        (missing, 0.5, True),
        (~missing, 0.5, True),
        (x > least, 0.97, may_rest),
        (x < most, 0.97, may_rest),
    ]:
        hits, marked = members.T @ marks.astype(np.float32), marks.sum(axis=0)
        is_pure = (marked - hits <= 0.005 * np.minimum(hits, len(y) - sizes)) & (
            hits >= recall * sizes
        )
        k, j = np.nonzero(is_pure & allowed)
        chance = hypergeom.sf(hits[k, j] - 1, len(y), sizes[k, 0], marked[j])
        found[j[(chance < luck / len(sizes)) & (hits[k, j] >= 10)]] = True
    return list(np.flatnonzero(found).tolist())


def _noise(column: Floats, y: Floats) -> float:
    """The share of the variance that is left if the column is taken for the target."""
    rows = ordinary(y)
    errors = np.sort((column[rows] - y[rows]) ** 2)[: len(rows) - len(rows) // 50]
    return float(errors.mean() / y[rows].var()) if np.ptp(y[rows]) else 1


def _scatter(column: Floats, y: Floats) -> float:
    """The share of the variance that a straight line leaves, in values or else in ranks."""
    both = np.column_stack([column, y])
    fits = (
        np.mean(np.prod(z, axis=1)) ** 2 for z in (standardised(both[ordinary(y)]), ranks(both))
    )
    return float(1 - max(fits))


def _bins(column: Floats, y: Floats) -> bool:
    """Whether the column's values stand for ranges of the target, as after rounding."""
    parts = dense(column)
    levels = int(parts.max()) + 1
    if levels < 2 or len(y) < 5 * levels:
        return False
    a, b = neighbours(y)
    is_sorted = np.sum(parts[a] != parts[b]) == levels - 1
    return bool(is_sorted and (levels >= 8 or _is_cut(y, parts)))
