"""Finding the seasons of some series: the lags at which they repeat themselves."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import correlate

from wingspan.arrays import Floats
from wingspan.data.panel.panel import Panel

_MOST_SERIES, _MOST_PERIODS = 120, 6000
_LONGEST_SEASON = 1100


def find_seasons(panel: Panel, cycles: Sequence[int]) -> list[int]:
    """Return up to two seasons, the shorter first. They are among `cycles` if any of those is one.

    A lag is a season if the series, less their moving average over it and less any shorter season,
    are autocorrelated at that lag by more than Bartlett's formula allows.
    """
    series, found = _sample(panel), list[int]()
    for cycle in cycles:
        is_nested = not found or cycle % found[0] == 0
        if len(found) < 2 and is_nested and _repeats(series, cycle, found, 2.5):
            found.append(cycle)
    if found:
        return found
    # A lag that was picked from among many needs stronger evidence.
    return next(([lag] for lag in _peaks(series) if _repeats(series, lag, [], 4)), [])


def _sample(panel: Panel) -> list[Floats]:
    """Return the latest stretch of some series, with their gaps bridged."""
    ends, found = panel.ends[panel.ends >= 0], []
    pairs = [
        (end, k) for end in ends[:: 1 + len(ends) // _MOST_SERIES] for k in range(panel.targets)
    ]
    for end, target in pairs[:: 1 + len(pairs) // (2 * _MOST_SERIES)]:
        y = panel.window(np.array([end]), 1 - _MOST_PERIODS, 0, slice(target, target + 1)).ravel()
        if len(seen := np.flatnonzero(~np.isnan(y))) > 4:
            found.append(np.interp(np.arange(seen[0], seen[-1] + 1), seen, y[seen]))
    return found


def _autocorrelation(values: Floats) -> Floats:
    values = np.clip(values, *np.quantile(values, [0.005, 0.995]))
    values = values - values.mean()
    products = correlate(values, values, method="fft")[len(values) - 1 :]
    return np.asarray(products / products[0] if products[0] > 0 else np.zeros(len(values)))


def _detrended(y: Floats, lag: int) -> Floats:
    """Take out the moving average, and the ends that it does not reach."""
    rest = y - uniform_filter1d(y, lag)
    cut = min(lag // 2, (len(y) - 2 * lag) // 2)
    return np.asarray(rest[cut : len(y) - cut])


def _repeats(series: Sequence[Floats], lag: int, shorter: Sequence[int], needed: float) -> bool:
    scores = []
    for y in series if lag <= _LONGEST_SEASON else ():
        if len(y) >= 2 * lag + 2:
            rest = _detrended(y, lag)
            for season in shorter:
                phase = np.arange(len(rest)) % season
                rest = rest - (np.bincount(phase, rest) / np.bincount(phase))[phase]
            if rest.std() > 1e-9 * np.abs(y).max():
                # A cycle that is its own autocorrelation must not count as its noise as well.
                acf, changes = _autocorrelation(rest), _autocorrelation(np.diff(rest))
                spread = 1 + 2 * np.sum(acf[1 : 1 + lag // 4] ** 2)
                score = max(acf[lag] / spread**0.5, changes[lag] / 2) * len(rest) ** 0.5
                scores.append(score if acf[lag] > acf[max(1, lag // 2) : lag].min() else 0)
    if not scores:
        return False
    is_shared = np.mean(np.array(scores) > needed) >= 0.2
    return bool(is_shared or np.mean(scores) * min(len(scores), 16) ** 0.5 > needed)


def _peaks(series: Sequence[Floats]) -> list[int]:
    """Return the lags at which the autocorrelation of the series or of their changes peaks."""
    longest = min(_LONGEST_SEASON, int(np.median([len(y) for y in series] or [0])) // 3)
    usable, lags = [y for y in series if len(y) >= 3 * longest], []
    for differences in (0, 1) if longest > 2 else ():
        each = (_autocorrelation(np.diff(y, differences))[: longest + 2] for y in usable)
        acf = np.mean(list(each), axis=0)
        rise = (acf - np.minimum.accumulate(acf))[2:-1]
        is_peak = (acf[2:-1] > acf[1:-2]) & (acf[2:-1] >= acf[3:]) & (acf[2:-1] > 0.05)
        if (is_peak := is_peak & (rise > 0.1)).any():
            # The multiples of a season peak too.
            lags.append(2 + int(np.argmax(is_peak & (acf[2:-1] > 0.8 * acf[2:-1][is_peak].max()))))
    return lags
