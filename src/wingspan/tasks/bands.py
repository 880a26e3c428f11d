"""Prediction intervals whose two sides each follow the predicted value.

Quantiles of the held-out errors are taken in bins of the prediction, and joined by straight lines.
A conformal factor, from errors that the bins have not seen, then sets the coverage (normalised
conformal prediction: Papadopoulos, Gammerman and Vovk, 2008).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from wingspan.arrays import Floats

if TYPE_CHECKING:
    from wingspan.graph import Graph

_ROWS_A_BIN = (400, 150, 60)  # The sizes that are tried, beside one bin for all rows.
_MOST_BINS = 24
_TRUST_ROWS = 60  # A bin of this size counts as much as the shape of all errors together.
_MOST_ROWS, _FOLDS = 50_000, 5


@dataclass(frozen=True)
class Band:
    """How far an interval reaches below and above each of some predicted values."""

    knots: Sequence[float]
    below: Sequence[float]
    above: Sequence[float]

    def __post_init__(self) -> None:
        if (
            not 0 < len(self.knots) == len(self.below) == len(self.above)
            or (np.diff(self.knots) <= 0).any()
        ):
            raise ValueError("a prediction band is malformed")

    def reach(self, values: Floats) -> tuple[Floats, Floats]:
        return np.interp(values, self.knots, self.below), np.interp(values, self.knots, self.above)

    def add_reach(self, graph: "Graph", values: str) -> list[str]:
        """Add `reach` to a graph, for `values` of the shape (batch, 1)."""
        knots = np.append(self.knots, self.knots[-1] + max(1.0, abs(self.knots[-1])))
        ramps = graph.op("Div", graph.op("Sub", values, knots[:-1]), np.diff(knots))
        ramps = graph.op("Clip", ramps, 0.0, 1.0)
        sides = (np.array(side, np.float64) for side in (self.below, self.above))
        return [
            graph.op(
                "Add", graph.op("MatMul", ramps, np.diff(side, append=side[-1])[:, None]), side[:1]
            )
            for side in sides
        ]


def learn_band(
    predicted: Floats, errors: Floats, scale: Floats, coverage: float
) -> tuple[Band, float]:
    """Return the best band for errors of `scale` times its reach, and its interval score."""
    step = 1 + len(errors) // _MOST_ROWS
    predicted, errors, scale = predicted[::step], errors[::step], scale[::step]
    counts = {1, *(int(np.clip(len(errors) // size, 1, _MOST_BINS)) for size in _ROWS_A_BIN)}
    bands = [
        _conformal(predicted, errors / scale, scale, bins, coverage) for bins in sorted(counts)
    ]
    return min(bands, key=lambda pair: pair[1])


def _conformal(
    predicted: Floats, errors: Floats, scale: Floats, bins: int, coverage: float
) -> tuple[Band, float]:
    band, fold = _binned(predicted, errors, bins, coverage), np.arange(len(errors)) % _FOLDS
    below, above = band.reach(predicted)
    for held in fold == np.arange(_FOLDS if len(errors) >= 50 else 0)[:, None]:
        below[held], above[held] = _binned(predicted[~held], errors[~held], bins, coverage).reach(
            predicted[held]
        )
    needed = np.maximum(-errors / below, errors / above)
    rank = min(len(errors), int(np.ceil((len(errors) + 1) * coverage)))
    factor = float(np.partition(needed, rank - 1)[rank - 1])
    below, above = factor * below, factor * above
    misses = np.maximum(0, np.maximum(-errors - below, errors - above))
    score = float(np.mean(scale * (below + above + 2 / (1 - coverage) * misses)))
    sides = ([factor * each for each in side] for side in (band.below, band.above))
    return Band(band.knots, *sides), score


def _binned(predicted: Floats, errors: Floats, bins: int, coverage: float) -> Band:
    tails = [(1 - coverage) / 2, (1 + coverage) / 2]
    edges = np.unique(np.quantile(predicted, np.linspace(0, 1, bins + 1)[1:-1]))
    place = np.searchsorted(edges, predicted)
    members = [place == each for each in np.unique(place)]
    least = 1e-3 * np.abs(errors).mean() + 1e-300
    knots = np.array([predicted[rows].mean() for rows in members])
    sizes = np.array([np.abs(errors[rows]).mean() for rows in members]) + least
    shape = np.quantile(errors / np.interp(predicted, knots, sizes), tails)
    own = np.array([np.quantile(errors[rows], tails, method="weibull") for rows in members])
    counts = np.sum(members, axis=1)[:, None]
    ends = (counts * own + _TRUST_ROWS * sizes[:, None] * shape) / (counts + _TRUST_ROWS)
    rising = np.append(True, np.diff(np.maximum.accumulate(knots)) > 0)  # Rounding may tie two.
    below, above = np.maximum(ends[rising] * [-1, 1], 0.02 * sizes[rising, None]).T
    return Band(knots[rising].tolist(), below.tolist(), above.tolist())
