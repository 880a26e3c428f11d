"""A coarse description of each input in training, against which new data is checked.

It is saved in the model, so it holds no row's value. Every figure is rounded, and either comes
from many rows or is a bound that at least three rows reach.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from wingspan.arrays import Batch, Floats, Index
from wingspan.data.schema import Schema
from wingspan.data.series.timeline import Timeline
from wingspan.data.sound.clips import Sounds
from wingspan.data.sound.measures import SOUND_MEASURES, sound_measures

CUTS = 9  # An input's distribution is kept at its deciles.
PICTURE_MEASURES = ("brightness", "contrast")

YEAR = 365.2425  # In days.
_LEAST_VALUES = 20  # Fewer say too little about where new values may lie.
_MOST_INPUTS = 1000
_MOST_ROWS, _MOST_CELLS, _MOST_PICTURES = 20_000, 2_000_000, 256
_BLOCKS = 10
_MATTERS = 0.01  # An input with this reliance moves the outputs a tenth as far as the strongest.

Share = Annotated[float, Meta(ge=0, le=1)]


@dataclass(frozen=True)
class InputProfile:
    name: str
    feature: Annotated[int, Meta(ge=0)]  # Its place among the columns of `measurements`.
    type: Literal["number", "category", "date", "text", "file", "picture"]
    reliance: Share  # How much the model relies on it, where the strongest input has 1.
    blank: Share
    cuts: Annotated[Sequence[float], Meta(max_length=CUTS)] = ()
    below: Sequence[Share] = ()  # The share of the values that lie below each cut.
    swing: Share = 0  # How far those shares usually differed between periods or groups in training.
    range: tuple[float, float] | None = None
    sizes: tuple[float, float, float] | None = None  # A small, a typical and a large magnitude.
    moves_on: bool = False  # Whether new values are expected, as for a trend or an identifier.

    def __post_init__(self) -> None:
        if len(self.cuts) != len(self.below) or (self.sizes and min(self.sizes) <= 0):
            raise ValueError(f"its profile of {self.name!r} makes no sense")

    @property
    def matters(self) -> bool:
        return self.reliance >= _MATTERS


@dataclass(frozen=True)
class Profile:
    rows: Annotated[int, Meta(ge=1)]  # The number of rows that it was measured on.
    inputs: Sequence[InputProfile]  # Those that the model relies on most come first.
    # Typical values of each feature, from which `explain` makes its background. None is missing.
    typical: Sequence[Sequence[float | None]] = ()


def measurements(schema: Schema, x: Batch) -> np.ndarray:
    """Return the numbers that are profiled, with a row for each row, sample or picture."""
    values = x.frames if isinstance(x, Timeline) else x
    if schema.input_columns:
        return np.asarray(values[:])
    if len(values.shape) == 2:  # Such features have no names to report.
        return np.empty((len(values), 0))
    some = np.unique(np.linspace(0, len(values) - 1, _MOST_PICTURES).astype(np.intp))
    if isinstance(x, Sounds):
        return np.array([sound_measures(sound, x.rate) for sound in x.subset(some)])
    return np.array([picture_measures(values[row]) for row in some.tolist()])


def picture_measures(picture: np.ndarray) -> tuple[float, float]:
    pixels = picture.ravel()[:: 1 + 6 * (picture.size // 6000)]  # The step meets every channel.
    return float(pixels.mean()), float(pixels.std())


def typical_size(values: Floats) -> float:
    """Return the geometric mean of the middle half of the magnitudes that are not zero."""
    sizes = np.sort(np.abs(values[np.abs(values) > 0]))
    quarter = len(sizes) // 4
    return float(np.exp(np.log(sizes[quarter : len(sizes) - quarter]).mean()))


def learn_profile(
    schema: Schema,
    x: Batch,
    reliance: Mapping[str, float],
    clocks: Sequence[Floats],
    groups: Index | None,
    moving: Sequence[str],
) -> Profile:
    """Profile the training inputs.

    `clocks` are the orders along which a table's columns may trend, and `moving` names columns
    that are expected to take new values in any case.
    """
    values, inputs = measurements(schema, x), _listed(schema, x, reliance)
    if isinstance(x, Timeline) or not schema.input_columns:
        clocks, groups = [np.arange(len(values), dtype=np.float64)], None
    most = int(np.clip(_MOST_CELLS // max(1, len(inputs)), 1000, _MOST_ROWS))
    rows = np.random.default_rng(0).choice(len(values), min(most, len(values)), replace=False)
    periods = [_blocks(clock[rows]) for clock in clocks]
    parts = periods if groups is None else [*periods, groups[rows] % _BLOCKS]
    # Clips are independent of each other, so their order shows variety but no trend.
    may_trend = not isinstance(x, Timeline) or schema.labels_each_sample
    found = []
    for each in inputs:
        column = values[rows, each.feature].astype(np.float64)
        trends = each.type == "number" and may_trend and any(_trends(column, p) for p in periods)
        found.append(
            _measured(replace(each, moves_on=trends or each.name in moving), column, parts)
        )
    return Profile(len(rows), found)


def _listed(schema: Schema, x: Batch, reliance: Mapping[str, float]) -> list[InputProfile]:
    if not schema.input_columns:
        is_matrix = len(x.shape) == 2
        names = () if is_matrix else SOUND_MEASURES if isinstance(x, Sounds) else PICTURE_MEASURES
        return [InputProfile(name, i, "picture", 1, 0) for i, name in enumerate(names)]
    found, feature = [], 0
    for column in schema.input_columns:
        share = round(reliance[column.name], 3)
        found.append(InputProfile(column.name, feature, column.type, share, 0))
        feature += len(column.feature_types)
    return sorted(found, key=lambda each: -each.reliance)[:_MOST_INPUTS]


def _blocks(clock: Floats) -> Index:
    return np.asarray(np.searchsorted(np.sort(clock), clock) * _BLOCKS // len(clock))


def _trends(column: Floats, periods: Index) -> bool:
    """Say whether the period explains most of the variation in a column's ranks."""
    known = ~np.isnan(column)
    if known.sum() < _LEAST_VALUES:
        return False
    ranks = np.searchsorted(np.sort(column[known]), column[known]).astype(np.float64)
    ranks -= ranks.mean()
    counts = np.maximum(np.bincount(periods[known]), 1)
    explained = np.sum(np.bincount(periods[known], ranks) ** 2 / counts)
    by_chance = (len(counts) - 1) / len(ranks)
    return bool(explained > (0.5 + by_chance) * (ranks @ ranks))


def _measured(profile: InputProfile, column: Floats, parts: Sequence[Index]) -> InputProfile:
    known = ~np.isnan(column)
    values, profile = (
        np.sort(column[known]),
        replace(profile, blank=round(float(1 - known.mean()), 2)),
    )
    if profile.type == "category":
        # A new row is unknown if training held its level at most once. This is Good and Turing's
        # estimate of that share.
        pairs = 2 * np.sum(np.unique(values, return_counts=True)[1] == 2)
        profile = replace(profile, blank=round(float(1 - (len(values) - pairs) / len(column)), 2))
    if len(values) < _LEAST_VALUES:
        return profile
    if profile.type == "date":  # Its first part counts days, and is rounded to whole years.
        first, last = values[[2, -3]] // YEAR
        return replace(profile, range=(float(first * YEAR), float((last + 1) * YEAR)))
    if profile.type == "number":
        profile = replace(profile, sizes=_sizes(values))
    low, high = float(values[2]), float(values[-3])
    if low == high:
        return profile
    if profile.type in ("number", "picture"):
        step = _step(high - low)
        profile = replace(
            profile, range=(_tidy(low // step * step), _tidy(-(-high // step) * step))
        )

    deciles = np.clip(np.quantile(values, np.arange(1, CUTS + 1) / (CUTS + 1)), low, high)
    step = _step(np.ptp(deciles) or high - low)
    # A cut lies between round numbers, so that rounding errors move no value across it.
    cuts = [_tidy(cut) for cut in np.unique((np.round(deciles / step) + 0.37) * step).tolist()]
    is_below = column[known, None] < cuts
    below, swing = is_below.mean(axis=0), 0.0
    for part in (each[known] for each in parts):
        blocks = (is_below[part == k] for k in np.flatnonzero(np.bincount(part) >= _LEAST_VALUES))
        gaps = [np.abs(own.mean(axis=0) - below).max() - 1.5 / len(own) ** 0.5 for own in blocks]
        swing = max(swing, float(np.quantile(gaps or [0], 0.75)))
    return replace(profile, cuts=cuts, below=below.round(2).tolist(), swing=round(float(swing), 2))


def _sizes(values: Floats) -> tuple[float, float, float] | None:
    sizes = np.sort(np.abs(values[values != 0]))
    if len(sizes) < _LEAST_VALUES:
        return None
    tail = max(2, len(sizes) // 1000)
    small, large = float(f"{0.9 * sizes[tail]:.2g}"), float(f"{1.1 * sizes[-1 - tail]:.2g}")
    return small, float(f"{typical_size(sizes):.3g}"), large


def _step(spread: float) -> float:
    """Return the power of ten that cuts a spread into between 10 and 100 steps."""
    return float(10.0 ** max(-300, math.floor(math.log10(spread)) - 1))


def _tidy(value: float) -> float:
    return float(f"{value:.15g}")
