"""The background: the examples that an explained one is compared with.

A saved model holds no training example. It holds a few typical values of each feature, from which
rows are made up. The user may give real examples instead.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from wingspan.arrays import Batch, Floats
from wingspan.data.examples import Examples
from wingspan.data.schema import Schema
from wingspan.data.series.timeline import Timeline
from wingspan.data.table.tokens import PADDING
from wingspan.explain.parts import Lookback, example

_WORDY = ("text", "token", "embedding")  # These features get one typical value, or none.
_MOST_QUANTILES = 20
_MOST_VALUES = 20_000  # Of all features together.
_MOST_ROWS = 20_000
_SHARED = 5  # Each typical value is held by this many rows, or is a rounded mean of as many.


def typical_values(schema: Schema, x: Batch) -> list[list[float | None]]:
    """Return, for each feature, values that stand for equal shares of the training rows.

    None is a missing value. A text keeps only its length, and none of its words. An encoder's
    features are their means.
    """
    if not schema.input_columns:
        return []
    values = x.frames if isinstance(x, Timeline) else x
    values = np.asarray(values[np.arange(0, len(values), 1 + len(values) // _MOST_ROWS)])
    features = sum(kind not in _WORDY for kind in schema.feature_types)
    count = max(1, min(_MOST_QUANTILES, len(values) // _SHARED, _MOST_VALUES // features))
    typical: list[list[float | None]] = []
    for j, kind in enumerate(schema.feature_types):
        if kind == "embedding":
            typical.append([float(f"{values[:, j].mean():.3g}")])
        elif kind in _WORDY:
            typical.append([PADDING if kind == "token" else None])
        else:
            ordered = np.sort(values[:, j].astype(np.float64))
            typical.append(_quantiles(ordered, count, is_number=kind == "number"))
    return typical


def _quantiles(ordered: Floats, count: int, is_number: bool) -> list[float | None]:
    known = ordered[~np.isnan(ordered)]
    found: list[float | None] = []
    for share in (np.arange(count) + 0.5) / count:
        place = int(share * len(ordered))
        start = int(np.clip(place - _SHARED // 2, 0, max(0, len(known) - _SHARED)))
        if np.count_nonzero(known == ordered[place]) >= _SHARED:
            found.append(float(ordered[place]))
        elif is_number and place < len(known) >= _SHARED:
            found.append(_rounded(float(known[start : start + _SHARED].mean()), known))
        else:
            found.append(None)
    return found


def _rounded(value: float, known: Floats) -> float:
    """Round to between a tenth and a hundredth of the spread. Whole numbers stay whole."""
    spread = float(np.ptp(np.quantile(known, [0.25, 0.75])) or np.ptp(known))
    digits = 1 - math.floor(math.log10(spread))
    return round(value, digits if (known % 1).any() else min(digits, 0))


def made_up_rows(typical: Sequence[Sequence[float | None]], count: int) -> list[Floats]:
    """Return rows in which each feature runs evenly through its values, in an order of its own."""
    rng, shares = np.random.default_rng(0), (np.arange(count) + 0.5) / count
    features = (np.array(values, np.float64) for values in typical)
    columns = [rng.permutation(each[(shares * len(each)).astype(int)]) for each in features]
    return list(np.column_stack(columns))


def sampled(chunks: Iterable[Examples], count: int, lookback: Lookback | None) -> list[np.ndarray]:
    """Return the values of up to `count` examples, each as likely to be drawn as any other."""
    rng = np.random.default_rng(0)
    kept: list[tuple[float, np.ndarray]] = []
    for chunk in chunks:
        keys = rng.random(len(chunk.x))
        first = np.argsort(keys)[:count].tolist()
        drawn = [(keys[row], example(chunk.x, row, lookback)[0].copy()) for row in first]
        kept = sorted(kept + drawn, key=lambda pair: pair[0])[:count]
    return [values for _, values in kept]
