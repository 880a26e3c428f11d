"""Regression: one or more columns of numbers, each predicted with an interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from wingspan.arrays import Floats, Labels
from wingspan.data.table.cells import Table
from wingspan.data.table.infer import sample_texts
from wingspan.data.table.notation import Notation
from wingspan.data.table.numbers import common_unit, find_missing
from wingspan.errors import DataError, OptionError, listing
from wingspan.tasks.base import Goal, Objective, Prediction, Resamples, Scored, Statistic, Task

if TYPE_CHECKING:
    from wingspan.data.draft import Draft

_COVERAGE = 0.9


@dataclass(frozen=True)
class Regression(Task):
    """Labels and outputs both have the shape (rows, targets). Metrics are means over targets."""

    units: Sequence[str]
    margin: Sequence[float]  # The half-width of each target's prediction intervals.

    name: ClassVar[str] = "regression"
    learned_as = "regression"
    metrics: ClassVar[tuple[str, ...]] = ("rmse", "mae", "r2")
    losses: ClassVar[tuple[str, ...]] = ("rmse", "mae")
    default_metric = "rmse"
    loss_power = 0.5

    def __post_init__(self) -> None:
        if not len(self.columns) == len(self.units) == len(self.margin):
            raise ValueError("its targets, units and margins differ in number")

    @classmethod
    def suits(cls, table: Table, columns: Sequence[str], notation: Notation) -> bool:
        return cls is Regression  # It takes what no other task does. A subclass must be named.

    @classmethod
    def labelled(cls, table: Table, columns: Sequence[str]) -> NDArray[np.bool_]:
        return np.asarray(~np.any([find_missing(table.columns[name]) for name in columns], axis=0))

    @classmethod
    def learn(
        cls, table: Table, columns: Sequence[str], notation: Notation, goal: Goal
    ) -> tuple[Self, Labels]:
        if goal.cost or goal.threshold is not None:
            raise OptionError("Pass one of --cost and --threshold, and only for classification.")
        units = [common_unit(sample_texts(table, name)) for name in columns]
        for name, unit in zip(columns, units, strict=True):
            if not notation.numbers(table[:200], name, unit).share_read():
                remedy = "For classes, pass one --target, and no option of regression."
                raise table.fault(name, 0, f"is not a number. {remedy}")
        task = cls(columns, units, [0.0] * len(columns))
        y, _ = task.read(table, notation, {})
        if not np.ptp(y, axis=0).all():
            targets = listing(columns)
            raise DataError(f"{table.source}: a target ({targets}) is the same in every row.")
        return task, y

    def read(
        self, table: Table, notation: Notation, relabel: Mapping[str, str]
    ) -> tuple[Labels, list[str]]:
        pairs = zip(self.columns, self.units, strict=True)
        readings = {name: notation.numbers(table, name, unit) for name, unit in pairs}
        return np.column_stack(list(notation.settle(table, readings).values())), []

    @property
    def outputs(self) -> int:
        return len(self.columns)

    def as_numbers(self, y: Labels, most: int) -> Floats:
        return y[:, :most]

    def constant(self, y: Labels, weights: Floats | None) -> Floats:
        return np.asarray(np.average(y, axis=0, weights=weights))

    def row_losses(self, y: Labels, outputs: Floats) -> Floats:
        return np.asarray(np.mean((outputs - y) ** 2, axis=1))

    def scale(self, y: Labels) -> Floats:
        spread = y.std(axis=0)
        return np.where(spread > 0, spread, 1.0)

    def statistics(
        self, scored: Scored, resamples: Resamples, names: Sequence[str]
    ) -> dict[str, Statistic]:
        total = resamples.sums(1.0)

        def mean(columns: Floats) -> Floats:
            return np.hstack([resamples.sums(column) for column in columns.T]) / total

        errors, centred = self._values(scored.outputs) - scored.y, scored.y - scored.y[0]
        squared = mean(errors**2)
        variance = mean(centred**2) - mean(centred) ** 2
        variance[variance <= 1e-12 * variance[0]] = np.nan
        return {
            "rmse": Statistic(np.sqrt(squared).mean(axis=1)),
            "mae": Statistic(mean(np.abs(errors)).mean(axis=1)),
            "r2": Statistic((1 - squared / variance).mean(axis=1), -np.inf, 1),
        }

    def blend_objective(
        self, y: Labels, weights: Floats, origin: Floats, departures: Floats
    ) -> Objective:
        """The likelihood is Gaussian, with the variance of the best member's errors."""
        noise = np.mean((departures - (y - origin)) ** 2, axis=1).min(axis=0)
        root = np.sqrt(weights[:, None] / np.maximum(noise, 1e-10 * y.var(axis=0) + 1e-300))
        terms = (departures * root).reshape(len(departures), -1)
        hessian, pull = terms @ terms.T, terms @ ((y - origin) * root).ravel()
        return lambda w: (float(w @ hessian @ w / 2 - pull @ w), hessian @ w - pull, hessian)

    def calibrated(self, y: Labels, outputs: Floats, weights: Floats | None) -> Self:
        """Each margin is a split-conformal quantile of the absolute errors."""
        rank = min(len(y), int(np.ceil((len(y) + 1) * _COVERAGE)))
        errors = np.partition(np.abs(self._values(outputs) - y), rank - 1, axis=0)
        return replace(self, margin=errors[rank - 1].tolist())

    def decode(self, outputs: Floats) -> Prediction:
        values = self._values(outputs)
        ends = values, self._values(values - self.margin), self._values(values + self.margin)
        value, low, high = (each[:, 0] if self.outputs == 1 else each for each in ends)
        return Prediction(value, low=low, high=high)

    def add_decoding(self, draft: "Draft", outputs: str) -> None:
        graph, margin = draft.graph, np.array(self.margin, np.float64)
        shape: list[int | str] = ["batch", self.outputs]
        if self.outputs == 1:
            outputs, shape = graph.op("Squeeze", outputs, [1]), ["batch"]
        values = graph.op("Clip", outputs, *self.bounds)
        draft.output("prediction", values, np.float64, shape, "In the order of `target`")
        for name, shift in [("low", -margin), ("high", margin)]:
            end = graph.op("Clip", graph.op("Add", values, shift), *self.bounds)
            meaning = f"The {name} end of a {_COVERAGE:.0%} prediction interval"
            draft.output(name, end, np.float64, shape, meaning)

    def tabulate(self, prediction: Prediction) -> dict[str, NDArray[Any]]:
        ends = self._ends(prediction)
        return {
            stem if self.outputs == 1 else f"{stem}_{name}": values[:, k]
            for k, name in enumerate(self.columns)
            for stem, values in ends.items()
        }

    def record(self, prediction: Prediction) -> dict[str, object]:
        rows = {stem: values[0].tolist() for stem, values in self._ends(prediction).items()}
        if self.outputs == 1:
            return {stem: row[0] for stem, row in rows.items()}
        return {stem: dict(zip(self.columns, row, strict=True)) for stem, row in rows.items()}

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and greatest values that are ever predicted."""
        return -np.inf, np.inf

    def _values(self, outputs: Floats) -> Floats:
        return np.asarray(outputs.clip(*self.bounds))

    def _ends(self, prediction: Prediction) -> dict[str, Floats]:
        ends = {"prediction": prediction.value, "low": prediction.low, "high": prediction.high}
        return {stem: np.asarray(each).reshape(-1, self.outputs) for stem, each in ends.items()}
