"""Cutting the input into boxes, within each of which a linear model fits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from wingspan.graph import Graph
from wingspan.linear._design import cut_between, dense
from wingspan.linear._types import Floats, Ints, Matrix
from wingspan.pacing import checkpoint, interruptible, time_share

_MAX_CUTS = 16  # This many are tried in each column.
_MAX_COLUMNS, _MAX_OUTPUTS = 200, 32  # A search looks at the fullest columns and largest errors.
_MAX_CELLS = 2**21  # The search samples the rows, so that its table of sums is about this size.
_FEWEST_ROWS = 5  # The model of a smaller region would give away its rows, whatever their weight.
# This fits a model to the first rows under the weights, and gives its errors on the second rows.
Residuals = Callable[[Ints, Ints, Floats], Floats]


class Cut(NamedTuple):
    """The rows of `region` whose `feature` exceeds `threshold` become a new region, the last."""

    region: int
    feature: int
    threshold: float


def locate(x: Matrix, cuts: list[Cut]) -> Ints:
    """Return each row's region."""
    regions = np.zeros(x.shape[0], np.intp)
    for new, cut in enumerate(cuts, 1):
        above = dense(x[:, [cut.feature]])[:, 0] > cut.threshold
        regions[(regions == cut.region) & above] = new
    return regions


def locate_graph(graph: Graph, x: str, cuts: list[Cut]) -> list[str]:
    """Add, for each cut, whether a row is in its new region until a later cut takes it."""
    inside: list[str | None] = [None]
    taken = []
    for cut in cuts:
        column = graph.op("Gather", x, np.array([cut.feature], np.int64), axis=1)
        above = graph.op("Greater", column, cut.threshold)
        below, parent = graph.op("Not", above), inside[cut.region]
        if parent is not None:
            above, below = graph.op("And", parent, above), graph.op("And", parent, below)
        inside[cut.region] = below
        inside.append(above)
        taken.append(above)
    return taken


def grow(
    x: Matrix, weight: Floats, residuals: Residuals, outputs: int, count: int, least: float
) -> list[Cut]:
    """Make up to `count` regions, each of at least `least` weight, by the best cut at each step.

    Cutting takes at most half of the time that is left.
    """
    width = (min(x.shape[1], _MAX_COLUMNS) + 1) * (min(outputs, _MAX_OUTPUTS) + 2)
    size = min(max(_MAX_CELLS // width, 1000), 5000)

    def propose(region: int) -> tuple[float, Cut | None]:
        judged = rows = np.flatnonzero((locate(x, cuts) == region) & (weight > 0))
        if weight[rows].sum() < 2 * least:
            return 0.0, None
        if len(rows) > size:
            judged = rows[np.random.default_rng(0).choice(len(rows), size, replace=False)]
        errors, boost = residuals(rows, judged, weight), weight[rows].sum() / weight[judged].sum()
        errors = errors[:, np.argsort(-np.abs(errors).sum(axis=0))[:_MAX_OUTPUTS]]
        return _best_cut(region, x[judged], weight[judged] * boost, errors, least)

    cuts: list[Cut] = []
    offers: dict[int, tuple[float, Cut | None]] = {}
    with time_share(0.5), interruptible():
        while len(cuts) + 1 < count:
            offers |= {r: propose(r) for r in range(len(cuts) + 1) if r not in offers}
            _, cut = max(offers.values(), key=lambda offer: offer[0])
            if cut is None:
                break
            cuts.append(cut)
            del offers[cut.region]
    return cuts


def _best_cut(
    region: int, x: Matrix, weight: Floats, errors: Floats, least: float
) -> tuple[float, Cut | None]:
    """Find the cut after which the columns, one at a time, would explain most of the errors.

    A decision tree would look only at their mean on each side, and so miss an exclusive or.
    """
    used = np.asarray((x != 0).sum(axis=0)).ravel()
    columns = np.sort(np.argsort(-used, kind="stable")[:_MAX_COLUMNS])
    values = dense(x[:, columns])
    varies = np.ptp(values, axis=0) > 0
    columns, values = columns[varies], values[:, varies]
    z = values / np.abs(values).max(axis=0)  # The squares of the values might overflow.
    z = (z - z.mean(axis=0)) / z.std(axis=0)
    z = np.column_stack([np.ones(len(z)), z])
    # Each row's share of the sums: z, z², and z times each error. Column 0 of z is the constant.
    terms = z[:, :, None] * np.column_stack([weight, weight, errors * weight[:, None]])[:, None]
    terms[:, :, 1] *= z
    whole, flat, best, best_gain = terms.sum(axis=0), terms.reshape(len(z), -1), None, 0.0
    for j, column in zip(columns, values.T, strict=True):
        checkpoint()
        thresholds = _thresholds(column, weight)
        bins = np.searchsorted(thresholds, column)
        members = sparse.csr_array((np.ones(len(z)), (bins, np.arange(len(z)))))
        below = np.cumsum(members @ flat, axis=0)[:-1].reshape(-1, *whole.shape)
        allowed = np.minimum(below[:, 0, 0], whole[0, 0] - below[:, 0, 0]) >= least
        counts = np.cumsum(np.bincount(bins))[:-1]
        allowed &= np.minimum(counts, len(z) - counts) >= _FEWEST_ROWS
        gains = _explained(below[allowed]) + _explained(whole - below[allowed])
        if len(gains) and gains.max() > best_gain * (1 + 1e-9):
            best_gain = float(gains.max())
            best = Cut(region, int(j), float(thresholds[allowed][gains.argmax()]))
    return best_gain, best


def _thresholds(column: Floats, weight: Floats) -> Floats:
    """Return points between neighbouring values, near evenly spaced quantiles."""
    levels, rank = np.unique(column, return_inverse=True)
    shares = np.cumsum(np.bincount(rank, weight)) / weight.sum()
    at = np.searchsorted(shares, np.arange(1, _MAX_CUTS) / _MAX_CUTS - 1e-9)
    at = np.unique(at.clip(max=len(levels) - 2))
    return cut_between(levels[at], levels[at + 1])


def _explained(sums: Floats) -> Floats:
    """Return the squared error that a constant, and then each column alone, would remove."""
    mass, mean_error = sums[:, :1, 0], sums[:, :1, 2:] / sums[:, :1, :1]
    variance = sums[:, 1:, 1] - sums[:, 1:, 0] ** 2 / mass
    covariance = sums[:, 1:, 2:] - sums[:, 1:, :1] * mean_error
    slopes = np.square(covariance).sum(axis=2) / (variance + 1e-6 * mass)
    return np.asarray(slopes.sum(axis=1) + mass[:, 0] * np.square(mean_error).sum(axis=(1, 2)))
