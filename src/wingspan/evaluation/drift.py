"""Comparing new inputs with their profile: a changed unit, a shift, blanks and odd rows."""

import math
from typing import Literal, NamedTuple

import numpy as np

from wingspan.arrays import Floats
from wingspan.data.schema import Schema
from wingspan.errors import counted
from wingspan.evaluation.findings import Finding, finding
from wingspan.evaluation.profile import CUTS, YEAR, InputProfile, Profile, typical_size

_DATE_REACH = 50 * YEAR
LEAST_FAR = 5  # Fewer rows are odd rows, whatever share of a batch they are.
_LEAST_SIZES = 10  # The values other than zero from which a change of scale is judged.
_BEYOND = 0.2  # Of those, the share that must be larger or smaller than any usual in training.
_FACTOR, _TREND_FACTOR = 6, 20  # The least change of scale that counts as a changed unit.
_TREND_REACH = 10  # A trend may move on by this many times its range.
_LEAST_SHIFT = 0.1  # The share of the rows by which a distribution must have moved, beyond noise.
_UNITS = {
    7: ("weeks", "days"),
    9.81: ("g", "m/s²"),
    12: ("years", "months"),
    24: ("days", "hours"),
    30.4: ("months", "days"),
    60: ("minutes", "seconds"),
    100: ("fractions", "percentages"),
    365: ("years", "days"),
    1000: ("kilograms", "grams"),
}


class Drift(NamedTuple):
    input: InputProfile
    kind: Literal["far", "blank", "shift", "odd rows"]
    message: str

    @property
    def is_grave(self) -> bool:
        """Whether predictions should be refused. Dark or bright pictures are still pictures."""
        return self.kind == "far" and self.input.matters and self.input.type == "number"

    def finding(self) -> Finding:
        return finding("drift", [self.input.name], self.message)


class Limits:
    """A profile as arrays, so that all of its inputs are compared at once.

    A `sample` is some rows of `measurements`.
    """

    def __init__(self, profile: Profile, schema: Schema) -> None:
        inputs = self.inputs = profile.inputs
        self._rows = profile.rows
        self.features = np.array([each.feature for each in inputs], np.intp)
        bounds = np.array([self._bounds(each) for each in inputs]).reshape(-1, 2)
        width = len(schema.feature_types) or len(inputs)
        self._low, self._high = np.full(width, -np.inf), np.full(width, np.inf)
        self._low[self.features], self._high[self.features] = bounds.T
        sizes = np.array([each.sizes or (0, 1, np.inf) for each in inputs]).reshape(-1, 3)
        self._small, self._large = sizes[:, 0], sizes[:, 2]
        self._blank = np.array([each.blank for each in inputs])
        self._cuts, self._below = np.full((len(inputs), CUTS), np.inf), np.ones((len(inputs), CUTS))
        for i, each in enumerate(inputs):
            if not each.moves_on:
                self._cuts[i, : len(each.cuts)] = each.cuts
                self._below[i, : len(each.cuts)] = each.below
        self._swing = np.array([each.swing for each in inputs])

    def outside(self, values: np.ndarray) -> np.ndarray:
        """Mark those `measurements` that lie far outside the training range."""
        return np.asarray((values < self._low) | (values > self._high))

    def far(self, sample: np.ndarray, noun: str, is_brief: bool = False) -> list[Drift]:
        """Find the inputs in which most rows are of another scale or far out of range.

        In a brief stretch of a stream, one axis of a sensor may well rest near zero.
        """
        outside, sample = self.outside(sample).sum(axis=0)[self.features], sample[:, self.features]
        sizes = np.abs(sample)
        sized = (sizes > 0).sum(axis=0)
        is_out = (outside >= LEAST_FAR) & (2 * outside > (sizes >= 0).sum(axis=0))
        larger = (sizes > self._large).sum(axis=0) > _BEYOND * sized
        smaller = ((sizes < self._small) & (sizes > 0)).sum(axis=0) > _BEYOND * sized
        if is_brief and smaller.sum() < min(2, len(smaller)):
            smaller[:] = False
        found = []
        for i in np.flatnonzero(is_out | ((larger | smaller) & (sized >= _LEAST_SIZES))).tolist():
            each, column = self.inputs[i], sample[:, i].astype(np.float64)
            factor = typical_size(column) / each.sizes[1] if each.sizes and sized[i] else 1
            least = _TREND_FACTOR if each.moves_on else _FACTOR
            is_scaled = (larger[i] and factor >= least) or (smaller[i] and factor <= 1 / least)
            if is_scaled or is_out[i]:
                kind: Literal["far", "shift"] = (
                    "shift" if each.moves_on and not is_scaled else "far"
                )
                found.append(Drift(each, kind, _far_message(each, column, factor, noun)))
        return found

    def blank(self, sample: np.ndarray, noun: str) -> list[Drift]:
        """Find the inputs that have lost a good part of the values that they had in training."""
        blank, filled = (
            np.isnan(sample).mean(axis=0)[self.features],
            np.maximum(1 - self._blank, 1e-9),
        )
        lost = (blank - self._blank) / filled
        found = []
        for i in np.flatnonzero(lost > 0.2 + 1.5 / np.sqrt(len(sample) * filled)).tolist():
            each = self.inputs[i]
            if each.type == "category" and each.moves_on:
                continue
            state = "blank or new to the model" if each.type == "category" else "blank"
            message = (
                f"{each.name!r} is {state} in {blank[i]:.0%} of the {noun}s, against "
                f"{each.blank:.0%} in training. Check where the column comes from."
            )
            found.append(Drift(each, "blank", message))
        return found

    def shifted(self, sample: np.ndarray, independent: float, noun: str) -> list[Drift]:
        """Compare each distribution with that in training, as Kolmogorov and Smirnov's test does.

        `independent` is the number of independent rows that the sample is worth.
        """
        sample = sample[:, self.features]
        known = np.maximum((~np.isnan(sample)).sum(axis=0), 1)
        noise = 2 * np.sqrt(len(sample) / (independent * known) + 1 / self._rows)
        allowed = _LEAST_SHIFT + self._swing + noise
        if not (allowed < 1).any():
            return []
        below = np.column_stack([(sample < cuts).sum(axis=0) / known for cuts in self._cuts.T])
        gaps, found = below - self._below, []
        for i in np.flatnonzero(np.abs(gaps).max(axis=1) > allowed).tolist():
            each, cut = self.inputs[i], int(np.abs(gaps[i]).argmax())
            what = "lengths" if each.type == "text" else "values"
            how = f"the mix of its {what} differs from training in {abs(gaps[i, cut]):.0%} or more"
            how += f" of the {noun}s"
            if each.range:
                how = (
                    f"{below[i, cut]:.0%} of its values are below {each.cuts[cut]:.4g}, against "
                    f"{each.below[cut]:.0%} in training"
                )
            message = f"{each.name!r} has shifted: {how}. The model's scores may not hold."
            found.append(Drift(each, "shift", message))
        return found

    def _bounds(self, each: InputProfile) -> tuple[float, float]:
        if each.range is None:
            return -np.inf, np.inf
        low, high = each.range
        if each.type == "date":  # New dates are expected, but not such as 9999-12-31.
            return low - _DATE_REACH, high + _DATE_REACH
        values = max(1, self._rows * (1 - each.blank))
        reach = (high - low) * (_TREND_REACH if each.moves_on else 1 + 60 / values)
        return low - reach, high + reach


def odd_rows(each: InputProfile, count: int, first: str, noun: str) -> Drift:
    """`first` says where the first such row is."""
    message = f"{each.name!r} lies far outside {_training_range(each)} in {counted(count, noun)}"
    return Drift(each, "odd rows", f"{message}{first}. The answers there are guesses.")


def _training_range(each: InputProfile) -> str:
    if each.type == "date" and each.range:
        first, end = (1970 + round(days / YEAR) for days in each.range)
        return f"its training range of about {first} to {end}"
    about = f" of about {each.range[0]:.6g} to {each.range[1]:.6g}" if each.range else ""
    return f"its training range{about}"


def _far_message(each: InputProfile, column: Floats, factor: float, noun: str) -> str:
    if each.type == "date":
        return f"{each.name!r} lies far outside {_training_range(each)} in most {noun}s."
    if 1 / 2 < factor < 2:
        return (
            f"{each.name!r} lies far outside {_training_range(each)} in most {noun}s: its median "
            f"is now {np.nanmedian(column):.4g}. Has its unit or its meaning changed?"
        )
    times = max(factor, 1 / factor)
    nearest = min(_UNITS, key=lambda known: abs(math.log(times / known)))
    example = ""
    if abs(math.log(times / nearest)) < 0.1:
        before, after = _UNITS[nearest][:: 1 if factor > 1 else -1]
        example = f", as from {before} to {after}"
    return (
        f"{each.name!r} is about {float(f'{times:.2g}'):,g} times "
        f"{'larger' if factor > 1 else 'smaller'} than in training, and far from "
        f"{_training_range(each)}. Has its unit changed{example}?"
    )
