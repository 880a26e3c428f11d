"""Exponential smoothing (ETS) and the Theta method, for series that have been seasonally adjusted.

Each model in a grid is run over each window, in its error-correction form:

    error = y - (level + damping * trend + drift)
    level = level + damping * trend + drift + alpha * error
    trend = damping * trend + beta * error

ETS averages their forecasts with Akaike weights (Kolassa 2011), where an optimiser would pick one.
Theta is simple smoothing with half of the series' linear trend (Hyndman and Billah 2003).
"""

from dataclasses import dataclass

import numpy as np

from wingspan.forecasting.terms import TINY, Term
from wingspan.graph import Graph, add_prefix

_ALPHAS = (0.02, 0.06, 0.12, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0)
# Each trend's beta as a share of alpha, its damping, its share of the drift, and its parameters.
_TRENDS = ((0, 0, 0, 0), (0, 0, 1, 1.5), (0.1, 0.98, 0, 2), (0.35, 0.9, 0, 2))
_ALPHA, _BETA, _DAMPING, _DRIFT, _PARAMETERS = np.array(
    [(alpha, alpha * share, *rest) for share, *rest in _TRENDS for alpha in _ALPHAS]
).T
_LONGEST = 192  # The models are run over this many periods. The linear trend takes all of them.
_FIRST_VALUES = 5  # A slow model's first level is the mean of these.
_TEMPERATURE = 2.0  # Above 1, the weights are spread over more models than Akaike's would be.


@dataclass(frozen=True)
class Smoothed:
    """The forecasts have a column for each step, and the rest have one column."""

    ets: Term
    theta: Term
    level: Term
    slope: Term  # That of a straight line through the window.
    alpha: Term
    trending: Term  # The weight of the models that have a trend.
    error: Term  # The root mean square of the errors one step ahead.


def smooth(y: Term, seen: Term, window: int, horizon: int) -> Smoothed:
    """`y` has no missing values, and `seen` marks those that were not filled in."""
    periods = y.like(np.arange(window))
    centred = (periods - periods.average(seen)) * seen
    slope = (centred * y).sum() / (centred.square().sum() + TINY) * (seen.sum() > 3)
    y, seen = y[:, -_LONGEST:], seen[:, -_LONGEST:]
    rank, count = seen.cumsum(), seen.sum()
    first, mean = y[:, :1], y.average(seen * (1 - (rank > _FIRST_VALUES)))
    drift = slope * _DRIFT
    start = first + (mean - first - drift * (_FIRST_VALUES - 1) / 2) * (1 - _ALPHA) ** 2
    has_begun = (rank - seen) > 0
    level, trend, squares = _run(y, seen * has_begun, has_begun, start, drift)

    fit = (squares + 1e-12).log() * (count / 2) + _PARAMETERS * count / (count - 4).at_least(1)
    weights = (fit / -_TEMPERATURE).op("Softmax", axis=1)
    steps = np.arange(1, horizon + 1)
    reach = np.cumsum(_DAMPING[:, None] ** steps, axis=1)
    ets = (weights * level).sum() + (weights * trend) @ reach + (weights * drift).sum() * steps

    simple = len(_ALPHAS)
    own = (fit[:, :simple] / -_TEMPERATURE).op("Softmax", axis=1)
    flat, alphas = (own * level[:, :simple]).sum(), _ALPHA[:simple]
    lag = (own * (1 - (count * np.log(1 - alphas + TINY)).exp()) / alphas).sum()
    theta = flat + slope / 2 * (lag + (steps - 1))
    error = ((weights * squares).sum() / (count - 1).at_least(1)).sqrt()
    trending = weights[:, simple:].sum()
    return Smoothed(ets, theta, flat, slope, (weights * _ALPHA).sum(), trending, error)


def _run(y: Term, counts: Term, has_begun: Term, start: Term, drift: Term) -> list[Term]:
    """Return each model's last level and trend, and its sum of squared errors.

    Inside the loop the windows lie along the last axis, where the runtime is quickest.
    """
    body, shape = Graph(), (len(_ALPHA), "batch")
    states = [Term(body, body.input(name, np.float64, shape)) for name in "abcd"]
    level, trend, squares, own_drift = states
    value, is_counted, is_running = (
        Term(body, body.input(n, np.float64, ["batch"])) for n in "efg"
    )
    trend = trend * _DAMPING[:, None]
    expected = level + trend + own_drift * is_running
    error = (value - expected) * is_counted
    updated = expected + error * _ALPHA[:, None], trend + error * _BETA[:, None]
    for name, state in zip("hijk", [*updated, squares + error.square(), own_drift], strict=True):
        body.output(name, state.name, np.float64, shape)
    inner = body.model().graph
    add_prefix(inner, "smoothing/")

    inputs = (start, 0 * start, 0 * start, drift, y, counts, has_begun)
    names = [each.transpose(1, 0).name for each in inputs]
    found = y.graph.multi_op("Scan", len(states), *names, body=inner, num_scan_inputs=3)
    return [Term(y.graph, name).transpose(1, 0) for name in found[:3]]
