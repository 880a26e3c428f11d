"""Rolling-origin backtests: where forecasts are made from, and what each fold may learn from.

A row's *age* is the number of periods from it to the end of the data. Each fold has a *cutoff*. Its
learners see only values that are at least that old, and it is scored on origins that are no older.
"""

import math
from dataclasses import dataclass

import numpy as np

from wingspan.arrays import Index
from wingspan.data.panel.panel import Panel
from wingspan.data.panel.schema import ForecastSchema
from wingspan.errors import DataError

FOLDS = 3

_WANTED_CASES, _FEW_CASES = 4500, 200
_MOST_CASES, _WANTED_CELLS = 12_000, 100_000  # Few series give forecasts that are much alike.
_MOST_CELLS = 240_000
_MOST_HELD_OUT = 0.55
_SHARE_OF_A_FOLD = 0.13  # The most of the history that one fold's origins span.


@dataclass(frozen=True)
class Backtests:
    ages: Index  # That of each row of the panel.
    cutoffs: list[int]  # The oldest comes first.
    origins: list[Index]  # The rows that each fold forecasts from.
    is_aligned: bool  # Whether ages count from one date, and not from each series' own end.


def plan_backtests(schema: ForecastSchema, panel: Panel, seed: int) -> Backtests:
    horizon, rng = schema.horizon, np.random.default_rng(seed)
    ages, is_aligned = _ages(schema, panel)
    # One stray date must not make a series seem long.
    lengths = np.minimum(panel.lengths, 2 * np.diff(panel.bounds))[panel.lengths > horizon]
    length, cases = int(np.median(lengths)), len(lengths) * panel.targets
    wanted = (
        max(_WANTED_CASES, min(_MOST_CASES, _WANTED_CELLS / horizon))
        if cases < 20
        else _WANTED_CASES
    )
    span = int(np.clip(wanted / FOLDS / cases, 1, max(1, _SHARE_OF_A_FOLD * length)))
    # The shorter series should still have much of their history at the oldest cutoff.
    room = (_MOST_HELD_OUT * np.quantile(lengths, 0.2) - horizon) / (FOLDS - 1)
    spacing = max(span, math.ceil(np.clip(room, horizon / 4, 2 * horizon / 3)))
    oldest = max(horizon, int(_MOST_HELD_OUT * length))
    cutoffs = sorted({min(oldest, horizon + span - 1 + k * spacing) for k in range(FOLDS)})

    is_usable = panel.is_observed & (_periods_before(panel) >= 2)
    most = max(1, _MOST_CELLS // (FOLDS * horizon * panel.targets))
    # With little data, origins that are too late for a whole horizon are scored as far as they go.
    youngest = 1 if FOLDS * span * cases < _FEW_CASES else horizon
    folds = {}
    for cutoff in cutoffs:
        if len(rows := np.flatnonzero(is_usable & (ages >= youngest) & (ages <= cutoff))):
            if cases >= _FEW_CASES:
                rows = rows[ages[rows] > cutoff - span] if (ages[rows] == cutoff).any() else rows
            folds[cutoff] = np.sort(rng.permutation(rows)[:most])
        youngest = cutoff + 1
    if not folds:
        raise DataError(
            "The series have too few values near their ends for a backtest. Add history, or "
            "shorten --horizon."
        )
    return Backtests(ages, list(folds)[::-1], list(folds.values())[::-1], is_aligned)


def _periods_before(panel: Panel) -> Index:
    return panel.keys - np.repeat(panel.keys[panel.bounds[:-1]], np.diff(panel.bounds))


def _ages(schema: ForecastSchema, panel: Panel) -> tuple[Index, bool]:
    """Count from a date that most series reach, so that none learns from another's future.

    Where the series end at scattered times, as in a collection of unrelated ones, each counts from
    its own end.
    """
    ends, sizes = panel.ends, np.diff(panel.bounds)
    ages = np.repeat(np.where(ends < 0, -1, panel.keys[ends]), sizes) - panel.keys
    last = schema.frequency.count(panel.times[ends])
    late = np.quantile(last[ends >= 0], 0.9, method="higher")
    early = np.round(late - last).astype(np.intp)
    shared = np.mean(np.abs(early[ends >= 0]) <= max(schema.horizon, 0.1 * panel.lengths.max()))
    is_aligned = bool(schema.clock and shared >= 0.5) or panel.count == 1
    return ages + np.repeat(early, sizes) * is_aligned, is_aligned


def training_origins(panel: Panel, ages: Index, count: int, seed: int) -> Index:
    """Draw origins to learn from, in such an order that any first part is a fair sample.

    Long series and old rows are drawn less often, and so are origins with hardly any history.
    """
    lengths = np.repeat(panel.lengths, np.diff(panel.bounds))
    before = _periods_before(panel)
    rows = np.flatnonzero(panel.is_observed & (before < lengths - 1))
    lengths, before = lengths[rows], before[rows]
    chances = (0.02 + np.minimum(1, 3 * before / lengths) ** 2) / lengths
    chances *= 0.3 + np.exp(-2 * ages[rows].clip(0) / lengths)
    draws = np.random.default_rng(seed).exponential(size=len(rows)) / chances
    if count < len(rows):
        first = np.argpartition(draws, count)[:count]
        rows, draws = rows[first], draws[first]
    return rows[np.argsort(draws)]
