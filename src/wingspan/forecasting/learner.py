"""What a forecasting learner is given and what it does, and the local methods as such learners."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from wingspan.arrays import Floats
from wingspan.forecasting.cases import Cases
from wingspan.forecasting.features import LOCAL, Described
from wingspan.forecasting.terms import Term

_MOST_RANKED = 5000
_AS_GOOD = 0.001  # A loss that is within this share of the least differs from it by chance.


@dataclass(frozen=True)
class Lesson:
    """Cases with what is to be predicted of them. A step of no weight must not be learned from."""

    cases: Cases
    targets: Floats
    weights: Floats
    quantile: float | None  # The loss is the pinball loss at this quantile, or else squared error.

    def loss(self, corrections: Floats, stride: int = 1) -> float:
        """Return the mean loss of corrections for all cases, or for one in every `stride`."""
        errors, weights = corrections - self.targets[::stride], self.weights[::stride]
        losses = (
            errors**2 if self.quantile is None else np.maximum(errors, 0) - self.quantile * errors
        )
        return float(np.sum(losses * weights) / (weights.sum() or 1))


@dataclass
class Tuning:
    """One setting of a learner, such as its number of rounds, as earlier folds would have set it.

    A fit notes the loss that each value gives on its own fold, and only later fits go by that. So
    nothing that is scored was chosen with the help of the values that it is scored on.
    """

    curves: list[Mapping[float, float]] = field(default_factory=list)

    def best(self, default: float) -> float:
        """Return the greatest value that is as good as any, of those that every fold has tried."""
        if not (tried := self.curves and set.intersection(*map(set, self.curves))):
            return default
        losses = {value: sum(curve[value] for curve in self.curves) for value in tried}
        return max(v for v, loss in losses.items() if loss <= (1 + _AS_GOOD) * min(losses.values()))

    def wants_more(self) -> bool:
        """Say whether the loss was still falling, up to the greatest value that was tried."""
        if not self.curves:
            return False
        most = min(max(curve) for curve in self.curves)
        half = max((value for value in self.curves[0] if value <= most / 2), default=0)
        earlier, latest = (sum(c.get(v, np.inf) for c in self.curves) for v in (half, most))
        return latest < (1 - _AS_GOOD) * earlier


@dataclass(frozen=True)
class Sitting:
    """The circumstances of one fit."""

    deadline: float
    tuning: Tuning
    check: Lesson | None  # The fold on which the fit notes its losses, for the fits after it.

    @property
    def seconds(self) -> float:
        return max(0.0, self.deadline - time.monotonic())


class Forecaster(Protocol):
    """A learner of corrections to the anchor, which have the shape (cases, steps)."""

    def fit(self, lesson: Lesson, sitting: Sitting) -> Self: ...

    def predict(self, cases: Cases) -> Floats: ...

    def add_to(self, described: Described) -> Term:
        """Do in the graph of the features what `predict` does."""


def step_quantiles(errors: np.ndarray, weights: np.ndarray, level: float) -> Floats:
    """Return a weighted quantile of each column, or zero for one that has no weight."""
    found, is_taught = np.zeros(errors.shape[1]), weights.any(axis=0)
    if is_taught.any():
        errors, weights = (
            errors[:_MOST_RANKED, is_taught],
            weights[:_MOST_RANKED, is_taught] + 1e-12,
        )
        found[is_taught] = np.quantile(errors, level, 0, weights=weights, method="inverted_cdf")
    return found


@dataclass
class LocalMethod:
    """One of the forecasts that each window makes of itself. Only a quantile has to be learned."""

    name: str
    shifts: Floats | float = 0.0

    def fit(self, lesson: Lesson, sitting: Sitting) -> Self:
        if lesson.quantile and lesson.quantile != 0.5:
            errors = lesson.targets - self.predict(lesson.cases)
            self.shifts = step_quantiles(errors, lesson.weights, lesson.quantile)
        return self

    def predict(self, cases: Cases) -> Floats:
        return cases.local[:, :, LOCAL.index(self.name)] + self.shifts

    def add_to(self, described: Described) -> Term:
        return described.local.take(LOCAL.index(self.name), 2) + self.shifts


@dataclass
class FromBetterStart:
    """A global learner corrects the last value, and not the anchor, where that is the better.

    On a series that rests at zero or at its capacity, it could not cancel the anchor exactly.
    """

    learner: Forecaster
    start: LocalMethod | None = None

    def fit(self, lesson: Lesson, sitting: Sitting) -> Self:
        naive = LocalMethod("naive")
        if lesson.loss(naive.predict(lesson.cases)) < lesson.loss(np.zeros(1)):

            def moved(each: Lesson) -> Lesson:
                return replace(each, targets=each.targets - naive.predict(each.cases))

            self.start, lesson = naive, moved(lesson)
            sitting = replace(sitting, check=sitting.check and moved(sitting.check))
        self.learner.fit(lesson, sitting)
        return self

    def predict(self, cases: Cases) -> Floats:
        return self.learner.predict(cases) + (self.start.predict(cases) if self.start else 0)

    def add_to(self, described: Described) -> Term:
        return self.learner.add_to(described) + (self.start.add_to(described) if self.start else 0)
