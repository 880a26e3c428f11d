"""Regression: one or more columns of numbers, each predicted with an interval."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from wingspan.arrays import Floats, Labels
from wingspan.data.table.cells import Table
from wingspan.data.table.infer import sample_texts
from wingspan.data.table.notation import Notation
from wingspan.data.table.numbers import common_unit, find_missing
from wingspan.errors import DataError, OptionError, listing
from wingspan.tasks.bands import Band, learn_band
from wingspan.tasks.base import (
    Goal,
    Loss,
    Objective,
    Prediction,
    Resamples,
    Scored,
    Statistic,
    Task,
    cellwise_objective,
)

if TYPE_CHECKING:
    from wingspan.data.draft import Draft
    from wingspan.graph import Graph

Share = Annotated[float, Meta(gt=0, lt=1)]

_LEAST_MEAN = 1e-6  # A Poisson mean is never taken to be lower.
_LARGEST_LOG, _LEAST_ROOT = 300.0, 0.05
_MOST_ROUNDED = 1000
_SMOOTHING = 0.1  # The width of the rounded corner of the pinball loss, in mean losses.
_LEAST_GAIN = 0.02  # A model of the spread is kept if it lowers the interval score by this share.


@dataclass(frozen=True)
class Regression(Task):
    """Labels and outputs both have the shape (rows, targets). Metrics are means over targets."""

    units: Sequence[str]
    bands: Sequence[Band] = ()  # These give each target's prediction intervals.
    floors: Sequence[float | None] = ()  # A target that was never negative has a floor of zero.
    rounds: bool = False  # A quantile of a count is a whole number, and so is predicted as one.
    coverage: Share = 0.9
    is_scaled: bool = False  # Whether the graph also gives a factor on each band, for each row.

    name: ClassVar[str] = "regression"
    learned_as = "regression"
    metrics: ClassVar[tuple[str, ...]] = ("rmse", "mae", "r2")
    other_metrics = ("rmsle", "mape", "pinball", "poisson_deviance")
    losses: ClassVar[tuple[str, ...]] = ("rmse", "mae", *other_metrics)
    default_metric = "rmse"

    def __post_init__(self) -> None:
        if {len(self.units), len(self.bands), len(self.floors)} - {0, len(self.columns)}:
            raise ValueError("its targets, units and intervals differ in number")
        if self.loss == "quantile" and not 0 < (self.quantile or 0) < 1:
            raise OptionError(
                f"--metric {self.metric}: name a quantile between 0 and 1, as in pinball:0.9."
            )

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
        task = cls(columns, units, coverage=goal.coverage or 0.9, metric=goal.metric)
        y, _ = task.read(table, notation, {})
        if not np.ptp(y, axis=0).all():
            targets = listing(columns)
            raise DataError(f"{table.source}: a target ({targets}) is the same in every row.")
        unfit = {"rmsle": y < 0, "poisson_deviance": y < 0, "mape": y == 0}.get(goal.metric or "")
        if unfit is not None and unfit.any():
            row, k = np.argwhere(unfit)[0]
            raise table.fault(columns[k], row, f"has no {goal.metric}. Choose another --metric.")
        floors = [0.0 if low >= 0 else None for low in y.min(axis=0)]
        is_count = not (y % 1).any() and np.ptp(y) <= _MOST_ROUNDED
        return replace(task, floors=floors, rounds=bool(task.quantile and is_count)), y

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

    @property
    def loss(self) -> Loss:
        if self.loss_metric.partition(":")[0] in ("mae", "mape", "pinball"):
            return "quantile"
        return "poisson" if self.metric == "poisson_deviance" else "squared"

    @property
    def quantile(self) -> float | None:
        if self.loss != "quantile":
            return None
        name, _, level = self.loss_metric.partition(":")
        return 0.5 if name != "pinball" else float(level) if re.fullmatch(r"0?\.\d+", level) else 0

    @property
    def loss_metric(self) -> str:
        is_own = self.metric and self.metric.partition(":")[0] in self.losses
        return self.metric if self.metric and is_own else self.default_metric

    @property
    def loss_power(self) -> float:
        return 0.5 if self.loss == "squared" else 1

    def learner_targets(self, y: Labels, weights: Floats | None) -> tuple[Labels, Floats | None]:
        if self.metric == "mape":
            weights = np.mean(1 / np.abs(y), axis=1) * (1 if weights is None else weights)
            return y, weights / weights.mean()
        return np.log1p(y) if self.metric == "rmsle" else y, weights

    def on_own_scale(self) -> Self:
        return replace(self, metric=None) if self.metric == "rmsle" else self

    def learner_outputs(self, learner: Any, x: object) -> Floats:
        values = super().learner_outputs(learner, x)
        return np.expm1(values.clip(max=_LARGEST_LOG)) if self.metric == "rmsle" else values

    def add_learner_outputs(self, graph: "Graph", learner: Any, y: str) -> str:
        return self.add_unlink(graph, y) if self.metric == "rmsle" else y

    def constant(self, y: Labels, weights: Floats | None) -> Floats:
        targets, weights = self.learner_targets(y, weights)
        if self.quantile:
            return np.quantile(y, self.quantile, axis=0, weights=weights, method="inverted_cdf")
        mean = np.average(targets, axis=0, weights=weights)
        return np.asarray(np.expm1(mean) if self.metric == "rmsle" else mean)

    @property
    def constant_words(self) -> str:
        names = {None: "the average", 0.5: "the median"}
        return f"always answering {names.get(self.quantile, f'the {self.quantile} quantile')}"

    def row_losses(self, y: Labels, outputs: Floats) -> Floats:
        return np.asarray(self._cell_losses(self.loss_metric, y, outputs).mean(axis=1))

    def scale(self, y: Labels) -> Floats:
        spread = y.std(axis=0)
        return np.where(spread > 0, spread, 1.0)

    def statistics(
        self, scored: Scored, resamples: Resamples, names: Sequence[str]
    ) -> dict[str, Statistic]:
        total, y, found = resamples.sums(1.0), scored.y, {}

        def mean(columns: Floats) -> Floats:
            return np.hstack([resamples.sums(column) for column in columns.T]) / total

        for name in filter(self.has_metric, names):
            means = mean(self._cell_losses(name, y, scored.outputs))
            if name == "r2":
                variance = mean((y - y[0]) ** 2) - mean(y - y[0]) ** 2
                variance[variance <= 1e-12 * variance[0]] = np.nan
                found[name] = Statistic((1 - means / variance).mean(axis=1), -np.inf, 1)
            else:
                found[name] = Statistic(
                    (np.sqrt(means) if name in ("rmse", "rmsle") else means).mean(axis=1)
                )
        return found

    def link(self, outputs: Floats) -> Floats:
        if self.metric == "rmsle":
            return np.log1p(np.maximum(outputs, 0))
        return np.log(np.maximum(outputs, _LEAST_MEAN)) if self.loss == "poisson" else outputs

    def unlink(self, mixed: Floats) -> Floats:
        if self.metric == "rmsle":
            return np.asarray(np.expm1(mixed.clip(max=_LARGEST_LOG)))
        return np.asarray(np.exp(mixed.clip(max=_LARGEST_LOG))) if self.loss == "poisson" else mixed

    def add_link(self, graph: "Graph", outputs: str) -> str:
        if self.metric == "rmsle":
            return graph.op("Log", graph.op("Add", graph.op("Max", outputs, 0.0), 1.0))
        return (
            graph.op("Log", graph.op("Max", outputs, _LEAST_MEAN))
            if self.loss == "poisson"
            else outputs
        )

    def add_unlink(self, graph: "Graph", mixed: str) -> str:
        if self.metric != "rmsle" and self.loss != "poisson":
            return mixed
        values = graph.op("Exp", graph.op("Min", mixed, _LARGEST_LOG))
        return graph.op("Sub", values, 1.0) if self.metric == "rmsle" else values

    def blend_objective(
        self, y: Labels, weights: Floats, origin: Floats, departures: Floats
    ) -> Objective:
        """The likelihood is Gaussian, Laplace or Poisson, as spread as the best member's errors."""
        members = (
            self._cell_losses(self.loss_metric, y, self.unlink(origin + each))
            for each in departures
        )
        noise = np.min([each.mean(axis=0) for each in members], axis=0)
        noise = np.maximum(
            noise,
            1e-10 * self._cell_losses(self.loss_metric, y, self.unlink(origin)).mean(axis=0)
            + 1e-300,
        )
        mass, q = weights[:, None] / noise, self.quantile or 0
        relative = 1 / np.abs(y) if self.metric == "mape" else 1

        def terms(mixed: Floats) -> tuple[Floats, Floats, Floats]:
            if self.loss == "poisson":
                mean = self.unlink(mixed)
                return mean - y * mixed, mean - y, mean
            if self.loss == "squared":
                error = mixed - self.link(y) if self.metric == "rmsle" else mixed - y
                return error**2 / 2, error, np.ones_like(error)
            corner = _SMOOTHING * noise / relative
            softplus = np.logaddexp(0, (mixed - y) / corner)
            over = -np.expm1(-softplus)  # The logistic function of the same.
            losses = corner * softplus - q * (mixed - y)
            return relative * losses, relative * (over - q), relative * over * (1 - over) / corner

        return cellwise_objective(terms, mass, origin, departures)

    def error_sizes(self, y: Labels, outputs: Floats) -> Floats:
        """Return the roots of the errors, relative to the usual width at each prediction."""
        low, high = self.calibrated(y, outputs, None)._reach(self.refined(outputs))
        return np.asarray(
            np.sqrt(np.abs(self.refined(outputs) - y) / (low + high + 1e-300)).clip(max=3)
        )

    def calibrated(self, y: Labels, outputs: Floats, weights: Floats | None) -> Self:
        values, tried = self.refined(outputs), []
        scales = [
            np.ones_like(values),
            *([_factors(outputs[:, self.outputs :])] if outputs.shape[1] > self.outputs else []),
        ]
        for scale in scales:
            columns = zip(values.T, (y - values).T, scale.T, strict=True)
            tried.append([learn_band(*column, self.coverage) for column in columns])
        gains = [
            1 - new / (old or 1) for (_, old), (_, new) in zip(tried[0], tried[-1], strict=True)
        ]
        is_scaled = len(tried) > 1 and bool(np.mean(gains) > _LEAST_GAIN)
        return replace(self, bands=[band for band, _ in tried[is_scaled]], is_scaled=is_scaled)

    @property
    def width(self) -> int:
        return self.outputs * (2 if self.is_scaled else 1)

    def refined(self, raw: Floats) -> Floats:
        values = self._bounded(raw[..., : self.outputs])
        return values.round() if self.rounds else values

    def decode(self, raw: Floats) -> Prediction:
        values = self.refined(raw)
        below, above = self._reach(values)
        scale = _factors(raw[:, self.outputs :]) if raw.shape[1] > self.outputs else 1
        ends = values, self._bounded(values - scale * below), self._bounded(values + scale * above)
        value, low, high = (each[:, 0] if self.outputs == 1 else each for each in ends)
        return Prediction(value, low=low, high=high)

    def add_decoding(self, draft: "Draft", outputs: str) -> None:
        graph, count = draft.graph, self.outputs
        shape: list[int | str] = ["batch"] if count == 1 else ["batch", count]

        def columns(value: str, start: int, stop: int) -> str:
            return graph.op("Slice", value, [start], [stop], [1])

        def bounded(value: str) -> str:
            low, high = (np.asarray(end, np.float64) for end in self.bounds)
            return graph.op("Min", graph.op("Max", value, low), high)

        def output(name: str, value: str, meaning: str) -> None:
            value = graph.op("Squeeze", value, [1]) if count == 1 else value
            draft.output(name, value, np.float64, shape, meaning)

        values = bounded(columns(outputs, 0, count))
        values = graph.op("Round", values) if self.rounds else values
        output("prediction", values, "In the order of `target`")
        sides = [
            band.add_reach(graph, columns(values, k, k + 1)) for k, band in enumerate(self.bands)
        ]
        for name, step, side in zip(
            ("low", "high"), ("Sub", "Add"), zip(*sides, strict=True), strict=True
        ):
            reach = graph.op("Concat", *side, axis=1)
            if self.is_scaled:
                root = graph.op("Max", columns(outputs, count, 2 * count), _LEAST_ROOT)
                reach = graph.op("Mul", reach, graph.op("Mul", root, root))
            meaning = f"The {name} end of a {100 * self.coverage:g}% prediction interval"
            output(name, bounded(graph.op(step, values, reach)), meaning)

    def facts(self) -> dict[str, object]:
        return super().facts() | {"coverage": self.coverage}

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

    @cached_property
    def bounds(self) -> tuple[Floats | float, float]:
        """The least and greatest values that are ever predicted."""
        floors = [-np.inf if floor is None else floor for floor in self.floors]
        return np.array(floors or [-np.inf]), np.inf

    def _bounded(self, values: Floats) -> Floats:
        return np.minimum(np.maximum(values, self.bounds[0]), self.bounds[1])

    def _reach(self, values: Floats) -> tuple[Floats, Floats]:
        below, above = np.zeros((2, *values.shape))
        for k, band in enumerate(self.bands):
            below[:, k], above[:, k] = band.reach(values[:, k])
        return below, above

    def _cell_losses(self, metric: str, y: Labels, outputs: Floats) -> Floats:
        """Return the loss of each target in each row, before any root is taken of their mean."""
        values = self.refined(outputs)
        error, name = values - y, metric.partition(":")[0]
        if name in ("mae", "mape"):
            return np.asarray(np.abs(error / y if name == "mape" else error))
        if name == "pinball":
            return np.asarray(np.maximum(error, 0) - (self.quantile or 0) * error)
        if name == "poisson_deviance":
            mean = np.maximum(values, _LEAST_MEAN)
            return np.asarray(2 * (y * np.log(np.where(y == 0, 1, y / mean)) + mean - y))
        return np.asarray((np.log1p(values) - np.log1p(y) if name == "rmsle" else error) ** 2)

    def _ends(self, prediction: Prediction) -> dict[str, Floats]:
        ends = {"prediction": prediction.value, "low": prediction.low, "high": prediction.high}
        return {stem: np.asarray(each).reshape(-1, self.outputs) for stem, each in ends.items()}


def _factors(roots: Floats) -> Floats:
    """Turn the outputs of the model of the spread into factors on the bands."""
    return np.asarray(np.maximum(roots, _LEAST_ROOT) ** 2)
