"""From windows of history to the local forecasts, and to the features that global learners share.

Each target of each origin is one *case*. Its values are measured from its *anchor*, a simple local
forecast, in units of its *scale*, the mean absolute change over a season. So a global learner sees
all series on one footing, and has only to correct the anchor.
"""

from dataclasses import dataclass

import numpy as np

from wingspan.arrays import Floats
from wingspan.data.panel.schema import ForecastSchema
from wingspan.data.table.column import Column
from wingspan.forecasting import covariates
from wingspan.forecasting.adjustment import Adjusted, adjust
from wingspan.forecasting.covariates import Features
from wingspan.forecasting.smoothing import Smoothed, smooth
from wingspan.forecasting.terms import TINY, Term, join
from wingspan.graph import Graph

LOCAL = ("naive", "seasonal-naive", "ets", "theta")
FARTHEST = 40.0  # No feature or training target lies more scales from the anchor.

_MOST_PARTNERS = 8  # Up to this many targets are each other's past columns.
_GRAIN = 4096  # Features are rounded to this many parts, so that no tree splits on rounding noise.


@dataclass(frozen=True)
class Described:
    """The values of a graph that describe each case. They have a row for each."""

    anchor: Term  # (cases, steps)
    scale: Term  # (cases, 1). It is NaN for a window that holds no value.
    local: Term  # (cases, steps, len(LOCAL))
    origin: Term  # (cases, features)
    steps: Term  # (cases, steps, features)
    risks: Term  # (cases, features): logarithms of the sizes of several kinds of past error.
    growth: Term  # (cases, steps): the logarithm of the error that smoothing would expect.
    trace: Term  # (cases, periods, channels), for a temporal network.


@dataclass(frozen=True)
class Places:
    """Which features are meant for which learners."""

    origin: Features
    steps: Features


def column_moments(schema: ForecastSchema, values: Floats) -> Floats:
    """Return each column's mean and standard deviation. A category gets 0 and 1."""
    moments = np.tile([[0.0], [1.0]], len(schema.table.columns))
    for k, column in enumerate(schema.table.columns):
        present = values[:, k][~np.isnan(values[:, k])]
        if len(present) and not column.levels:
            moments[:, k] = present.mean(), present.std() or 1
    return moments


def describe(graph: Graph, schema: ForecastSchema, moments: Floats) -> tuple[Described, Places]:
    """Add a model's inputs to a graph, and the features of each case."""
    given = {
        name: Term(graph, graph.input(name, np.float64, ["batch", *batch.shape[1:]]))
        for name, batch in schema.blank().items()
    }
    window, horizon = schema.window, schema.horizon
    y, seen = given["x"].transpose(0, 2, 1).reshape(-1, window).observed()
    origin, steps = Features(), Features()
    known, past = _add_covariates(origin, steps, given, schema, moments)

    adjusted = adjust(y, seen, known, schema.seasons, (window, horizon))
    past_of = _Past(y, seen, adjusted, schema)
    scale, level = past_of.scale, adjusted.series[:, -1:]
    plain = (adjusted.series - level) / scale
    smoothed = smooth(plain, seen, window, horizon)
    ets, theta = (past_of.ahead(level + scale * f) for f in (smoothed.ets, smoothed.theta))

    # Seasonal indices miss a pattern that keeps changing, which the last cycle then shows better.
    lean = past_of.seasonal_lean(plain)
    anchor = (ets + theta) / 2 * (1 - lean) + past_of.cycles_back(schema.season, 1) * lean

    def relative(forecasts: list[Term]) -> Term:
        return join([(each - anchor)[:, :, None] for each in forecasts]) / scale[:, :, None]

    local = relative([*past_of.naive_forecasts(), ets, theta])
    signals = [ets, theta, *past_of.signals(smoothed)]
    steps.add(relative(signals), len(signals))
    steps.add((0 * anchor + np.arange(1, horizon + 1))[:, :, None], to="trees")
    risks = past_of.risks(plain, smoothed)
    summaries = [*risks, lean, *past_of.summaries(smoothed)]
    origin.add(join(summaries), len(summaries))
    past_of.add_lags(origin, plain - smoothed.level)

    reach = 1 + smoothed.alpha.square() * np.arange(horizon)
    growth = (smoothed.error.square() * reach + 0.01).log() / 2
    periods = min(window, int(np.clip(max(2 * schema.season, 2 * horizon), 32, 128)))
    channels = [each[:, :, None] for each in (plain, (past_of.filled - level) / scale)]
    trace = join([*channels, *([past] if past else [])])[:, -periods:].clip(FARTHEST)
    described = Described(
        anchor,
        scale.where(seen.sum(), np.nan),
        local,
        _finished(origin),
        _finished(steps),
        join(risks),
        growth,
        trace,
    )
    return described, Places(origin, steps)


def _finished(features: Features) -> Term:
    """Bound and round the features of the dense learners. The others are the user's own values."""
    joined, is_dense = join(features.values), np.isin(np.arange(features.width), features.dense)
    rounded = (joined.clip(FARTHEST) * _GRAIN).op("Round") / _GRAIN
    return rounded.where(joined.like(is_dense), joined.cast(np.float32).cast(np.float64))


def _add_covariates(
    origin: Features,
    steps: Features,
    given: dict[str, Term],
    schema: ForecastSchema,
    moments: Floats,
) -> tuple[tuple[Term, int] | None, Term | None]:
    """Add the features that a row's targets share. Return the known and the past columns."""
    targets, window = len(schema.targets), schema.window

    def for_each_target(value: Term) -> Term:
        if targets == 1:
            return value
        rows = value.graph.positions(value.name)
        places = Term(value.graph, rows)[:, None].op("Tile", [1, targets]).reshape(-1)
        return value.take(places, 0)

    def own(name: str) -> Floats:
        return moments[:, schema.spans[name].columns]

    shared, shared_steps, known, past = Features(), Features(), None, None
    if schema.calendar:
        covariates.add_calendar(shared_steps, given["time"][:, None], schema)
    if columns := schema.columns("static"):
        covariates.add_static(shared, given["static"], columns, own("static"))
    if columns := schema.columns("known"):
        covariates.add_raw(shared_steps, given["known"][:, window:], columns)
        if known := covariates.standardised(given["known"], columns, own("known"), window):
            covariates.add_known(shared_steps, *known, schema)
            known = for_each_target(known[0]), known[1]
    names = ["x"] * (1 < targets <= _MOST_PARTNERS) + ["past"] * bool(schema.past)
    if columns := [column for name in names for column in schema.columns(name)]:
        values, both = join([given[name] for name in names]), np.hstack([*map(own, names)])
        covariates.add_raw(shared, values[:, -1:].reshape(0, -1), columns)
        if found := covariates.standardised(values, columns, both, window):
            past = for_each_target(covariates.add_past(shared, *found, schema))
    for features, common in ((origin, shared), (steps, shared_steps)):
        vars(features).update(vars(common), values=[*map(for_each_target, common.values)])
    if targets > 1:
        which = (given["x"][:, :1].observed()[1] * 0 + np.arange(targets)).reshape(-1, 1, 1)
        column = Column("target", "category", levels=schema.targets)
        covariates.add_static(origin, which, [column], np.array([[0.0], [1.0]]))
    return known, past


class _Past:
    """What can be said of each window of the target, once it has been adjusted."""

    def __init__(self, y: Term, seen: Term, adjusted: Adjusted, schema: ForecastSchema) -> None:
        self._y, self._seen, self._adjusted, self._schema = y, seen, adjusted, schema
        self._steps, window = np.arange(1, schema.horizon + 1), schema.window
        self.filled = y.where(seen, adjusted.restore(adjusted.series, adjusted.effects[:, :window]))
        self._usual = self.filled  # This is as it would have been without the known columns.
        if adjusted.planned is not None:
            self._usual = adjusted.restore(adjusted.series, adjusted.seasonal[:, :window])
        self._size = abs(y).average(seen)

        # A short history borrows from the changes over one period, and then from the level.
        scale = 0.1 * self._size
        for lag in sorted({1, min(schema.season, window - 1)}):
            changes, both = self._changes(y, lag)
            lacking = (3 - both.sum()).at_least(0)
            scale = ((changes * both).sum() + lacking * scale) / (both.sum() + lacking)
        # A pattern that has repeated exactly so far need not do so for ever.
        spread = abs(y - y.average(seen)).average(seen)
        self.scale = scale.at_least(1e-3 * spread).at_least(1e-9 * self._size + TINY)

    def _changes(self, values: Term, lag: int) -> tuple[Term, Term]:
        lag = min(lag, self._schema.window - 1)
        both = self._seen[:, lag:] * self._seen[:, :-lag]
        return abs(values[:, lag:] - values[:, :-lag]), both

    def ahead(self, values: Term) -> Term:
        """Put the effects of the coming periods into a forecast of the adjusted series."""
        return self._adjusted.restore(values, self._adjusted.effects[:, self._schema.window :])

    def _planned(self, values: Term) -> Term:
        planned = self._adjusted.planned
        if planned is None:
            return values
        return self._adjusted.restore(values, planned[:, self._schema.window :])

    def _places(self, season: int, cycles: int, shift: int = 0) -> np.ndarray:
        """Return where each step's phase lies, that many cycles before the end of the window."""
        places = self._schema.window - season * cycles + (self._steps - 1) % season + shift
        return places.clip(0, self._schema.window - 1)

    def cycles_back(self, season: int, cycles: int) -> Term:
        return self._planned(self._usual.take(self._places(season, cycles)))

    def naive_forecasts(self) -> list[Term]:
        """Return the last value, and the last one in the same phase of the season."""
        y, seen, season = self._y, self._seen, self._schema.season
        last = y.take_along((seen * np.arange(self._schema.window)).max()) + 0 * self._steps
        places = self._places(season, 1)
        return [last, self.filled.take(places).where(seen.cumsum().take(places), last)]

    def _mean_change(self, values: Term, lag: int, latest: int | None = None) -> Term:
        """Return the mean absolute change in units of the scale. Without data it is one."""
        changes, both = (each[:, -(latest or 0) :] for each in self._changes(values, lag))
        return ((changes * both).sum() + 0.5) / (both.sum() + 0.5)

    def seasonal_lean(self, plain: Term) -> Term:
        season = self._schema.season
        if season < 4:
            return 0 * self.scale
        latest = 7 * season
        whole, half = (self._mean_change(plain, lag, latest) for lag in (season, season // 2))
        return 1 / (1 + (8 * (whole / half).log() + 1.5).clip(30).exp())

    def signals(self, smoothed: Smoothed) -> list[Term]:
        """Return simple forecasts of each step, for the global learners to weigh."""
        schema, series, usual = self._schema, self._adjusted.series, self._usual
        last, flat, window = series[:, -1:], 0 * self._steps, schema.window
        recent = series[:, -max(4, schema.season) :].mean()
        found = [
            self.filled[:, -1:] + flat,
            self.ahead(last),
            self.ahead(recent),
            self.ahead(series.average(self._seen)),
            self.ahead(last + self.scale * (smoothed.level + smoothed.slope * self._steps)),
            self._planned(recent + flat),
            *(each + flat for each in self._extremes()),
        ]
        if self._adjusted.planned is not None:
            found.append(self._adjusted.restore(recent, self._adjusted.seasonal[:, window:]))
        for season, most in zip(schema.seasons, (7, 4), strict=False):
            count = min(most, window // season)
            cycles = [self.cycles_back(season, k + 1) for k in range(count)]
            found += cycles
            if count > 2:
                stacked = join([each[:, :, None] for each in cycles])
                middle = (stacked.sum(2) - stacked.max(2) - stacked.min(2)) / (count - 2)
                found.append(middle.reshape(0, -1))
            if window > season:
                # The last cycle, raised by as much as the series has risen since then.
                rises = usual[:, season:] - usual[:, :-season]
                rounds = -(-self._steps // season)
                found.append(cycles[0] + rises[:, -1:])
                found.append(cycles[0] + rises[:, -schema.season :].mean() * rounds)
            if count > 1:
                found.append(cycles[0] + (cycles[0] - cycles[1]) * rounds)
            before, after = (usual.take(self._places(season, 1, shift)) for shift in (-1, 1))
            found.append(self._planned((before + after) / 2))
        return found

    def _extremes(self) -> tuple[Term, Term]:
        return self.filled.min(), self.filled.max()

    def risks(self, plain: Term, smoothed: Smoothed) -> list[Term]:
        schema, latest = self._schema, max(6, self._schema.season)
        raw = self._usual / self.scale
        sizes = [
            smoothed.error,
            self._mean_change(plain, 1, latest),
            self._mean_change(plain, 1, 4 * latest),
            self._mean_change(plain, schema.horizon),
            self._mean_change(plain, -(-schema.horizon // 3), 4 * latest),
            self._mean_change(raw, schema.season, latest),
            self._mean_change(raw, schema.season, 4 * latest),
            self._mean_change(raw, max(schema.seasons, default=2)),
            abs(plain - plain.average(self._seen)).average(self._seen),
            abs(self._adjusted.series[:, -latest:]).mean() / (self._size + TINY),
            self._seen.sum() / 50,
        ]
        return [(each + 0.02).log().clip(5) for each in sizes]

    def summaries(self, smoothed: Smoothed) -> list[Term]:
        seen, latest = self._seen, max(6, self._schema.season)
        low, high = self._extremes()
        is_zero = seen * (1 - (abs(self._y) > 0))
        return [
            (self._size / self.scale + 0.1).log().clip(8) / 2,
            self._adjusted.is_product,
            *self._adjusted.strengths,
            smoothed.alpha,
            smoothed.trending,
            (smoothed.slope * latest).clip(5),
            smoothed.level.clip(5),
            (self.filled[:, -1:] - low) / (high - low + self.scale),
            is_zero.average(seen),
            is_zero[:, -latest:].mean(),
            1 - seen[:, -latest:].mean(),
        ]

    def add_lags(self, origin: Features, plain: Term) -> None:
        """Add the latest values, means over ever longer spans, and changes over a season."""
        window, season = self._schema.window, self._schema.season
        plain, count = plain.clip(12), min(window, int(np.clip(2 * season, 12, 24)))
        origin.add(plain[:, -4:], min(4, count))
        if count > 4:
            origin.add(plain[:, -count:-4], count - 4, "dense")
        spans = sorted({s for s in (4, 8, 16, 32, 64, 128, season, 2 * season) if 1 < s <= window})
        if spans:
            means = np.column_stack([(np.arange(window) >= window - s) / s for s in spans])
            origin.add(plain @ means, len(spans))
        for lag in (each for each in self._schema.seasons if each < window):
            rises = ((self._usual[:, lag:] - self._usual[:, :-lag]) / self.scale).clip(12)
            count = min(window - lag, season, 24)
            origin.add(join([rises[:, -1:], rises[:, -count:].mean()]), 2)
            origin.add(rises[:, -count:], count, "dense")
