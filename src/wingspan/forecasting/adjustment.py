"""Taking the seasons and the effects of known columns out of each window of history.

The effects multiply a series that stays well above zero, and are added to any other. Each is
estimated from its own window alone, and is shrunk towards nothing as far as noise can explain it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wingspan.forecasting.terms import TINY, Term, join

_LEAST_SHARE = 0.1  # Effects multiply a series whose least value is this share of its mean.
_RECENCY = 0.85  # A cycle has this share of the weight of the one after it.
_EDGE_WEIGHT = 0.25  # That of a period whose moving average lacks some of its cycle.
_HARMONICS, _LEAST_SMOOTHED = 6, 40  # A long season is shrunk in a smooth and a rough part.
_RIDGE, _MOST_ITERATIONS = 1.0, 8


@dataclass(frozen=True)
class Adjusted:
    """Each value has a row for each window. The effects run on to the end of the horizon."""

    series: Term  # Without its effects, and with each missing value replaced by the one before.
    is_product: Term
    seasonal: Term
    planned: Term | None  # The effect of the known columns.
    strengths: list[Term]  # The share of each seasonal pattern that was kept.

    @property
    def effects(self) -> Term:
        return self.seasonal if self.planned is None else self.seasonal + self.planned

    def restore(self, values: Term, effects: Term) -> Term:
        return _apply(values, effects, self.is_product)


def _apply(values: Term, effects: Term, is_product: Term) -> Term:
    logarithms = effects * is_product
    return values * logarithms.clip(20).exp() + (effects - logarithms)


def adjust(
    y: Term,
    seen: Term,
    known: tuple[Term, int] | None,
    seasons: Sequence[int],
    size: tuple[int, int],
) -> Adjusted:
    """`y` is zero where `seen` is. `known` has centred columns and their number."""
    window, horizon = size
    least = y.where(seen, np.inf).min()
    is_product = least > (_LEAST_SHARE * y.average(seen)).at_least(TINY)
    rest = (y.at_least(TINY).log().where(is_product, y)) * seen
    seasonal, planned, strengths = is_product * np.zeros(window + horizon), None, []
    if known:
        lag = seasons[0] if seasons and 4 * seasons[0] <= window else 1
        planned = _regression(rest, seen, *known, window, lag)
        rest = (rest - planned[:, :window]) * seen
    for season in seasons:
        pattern, kept = _seasonal_pattern(rest, seen, season, window)
        effect = pattern.take((np.arange(window + horizon) - window) % season)
        seasonal, rest = seasonal + effect, (rest - effect[:, :window]) * seen
        strengths += kept
    plain = (rest * is_product).exp().where(is_product, rest)
    return Adjusted(carried_forward(plain, seen), is_product, seasonal, planned, strengths)


def carried_forward(values: Term, seen: Term) -> Term:
    """Replace a missing value with the one before it, or at the start with the first."""
    rank = seen.cumsum()
    packed = (0 * seen).pad(1).op("ScatterElements", (rank * seen).cast(np.int64), values, axis=1)
    return packed.take_along(rank.at_least(1))


def _seasonal_pattern(y: Term, seen: Term, season: int, window: int) -> tuple[Term, list[Term]]:
    """Return the classical seasonal indices, ending at the origin, after James-Stein shrinkage."""
    y = (y - y.average(seen)) * seen
    started = seen.cumsum() > 0
    totals, counts = (
        _centred_sums(each, season, window)
        for each in (carried_forward(y, seen) * started, started)
    )
    weights = seen * (_EDGE_WEIGHT + (1 - _EDGE_WEIGHT) * (counts > season - 0.25))
    cycles = -(-window // season)

    def by_cycle(values: Term) -> Term:
        return values.pad(cycles * season - window).reshape(0, cycles, season)

    detrended = by_cycle(y - totals / counts.at_least(0.5))
    weights = by_cycle(weights) * (_RECENCY ** np.arange(cycles)[::-1, None])
    indices = detrended.average(weights)
    errors = (detrended - indices) * (weights > 0)
    indices = indices - indices.mean(2)
    # An index is a weighted mean, whose variance is this share of that of one value.
    share = weights.square().sum() / (weights.sum().square() + TINY)
    share = share.average(share > 0, 2)
    parts = [(indices, errors)]
    if season >= _LEAST_SMOOTHED:
        angles = 2 * np.pi * np.outer(np.arange(season), np.arange(1, _HARMONICS + 1)) / season
        basis = np.hstack([np.cos(angles), np.sin(angles)]) * (2 / season) ** 0.5
        smooth = indices @ basis @ basis.T, errors @ basis @ basis.T
        parts = [smooth, (indices - smooth[0], errors - smooth[1])]
    kept, patterns = [], []
    for signal, noise in parts:
        variance = noise.square().average(weights).mean(2) * share / (1 - share).at_least(1e-9)
        strength = (1 - variance / (signal.square().mean(2) + TINY)).at_least(0) * (
            1 - (share > 0.98)
        )
        kept.append(strength.reshape(0, 1))
        patterns.append(signal * strength)
    return join(patterns, 1).sum().reshape(0, season), kept


def _centred_sums(values: Term, season: int, window: int) -> Term:
    """Sum one cycle around each period. An even cycle takes half of the period at each end."""
    half = season // 2
    running = values.pad(half + 1, half).cumsum()
    wide = running[:, 2 * half + 1 :] - running[:, :window]
    if season % 2:
        return wide
    return (wide + running[:, 2 * half : -1] - running[:, 1 : window + 1]) / 2


def _regression(y: Term, seen: Term, known: Term, width: int, window: int, lag: int) -> Term:
    """Return the effect of the known columns, from a ridge regression of changes on changes.

    Changes over a season hold neither the level nor the seasonal pattern. The normal equations are
    solved by conjugate gradients, since a graph has no solver.
    """
    both = seen[:, lag:] * seen[:, :-lag]
    change = y[:, lag:] - y[:, :-lag]
    change = ((change - change.average(both)) * both)[:, :, None]
    inputs = (known[:, lag:window] - known[:, : window - lag]) * both[:, :, None]
    gram = inputs.op("Einsum", inputs, equation="ntj,ntk->njk") + _RIDGE * np.eye(width)
    residual = direction = (inputs * change).sum().reshape(0, width, 1)
    solution, size = 0 * residual, residual.square().sum()
    floor = 1e-20 * size + TINY
    for _ in range(min(width, _MOST_ITERATIONS)):
        image = gram @ direction
        step = size / ((direction * image).sum() + floor)
        solution, residual = solution + step * direction, residual - step * image
        size, earlier = residual.square().sum(), size
        direction = residual + size / (earlier + floor) * direction
    freedom = (both.sum()[:, :, None] - width).at_least(0)
    noise = (change - inputs @ solution).square().sum()
    evidence = solution.square() * (gram * np.eye(width)).sum(2) * freedom
    shrunk = solution * evidence / (evidence + 4 * noise + TINY)
    return (known @ shrunk).reshape(0, -1)
