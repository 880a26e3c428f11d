"""A metric that is a Python function of the true answers and the predictions."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from wingspan.arrays import Floats, Labels
from wingspan.errors import OptionError
from wingspan.tasks import TASKS, Task, is_loss
from wingspan.tasks.base import Resamples, Scored, Statistic
from wingspan.tasks.class_metrics import linearised

MetricFunction = Callable[..., float]

_GROUPS = 24  # The function is called once without each of these.


@dataclass(frozen=True)
class CustomMetric:
    """A function such as those of `sklearn.metrics`.

    It gets probabilities if its second parameter is named for them or for a score, and otherwise
    labels or values. Whether it is a loss is found by giving it perfect predictions.
    """

    function: MetricFunction
    name: str
    wants_proba: bool

    @classmethod
    def of(cls, function: MetricFunction, task: Task, y: Labels) -> Self:
        second = [*inspect.signature(function).parameters, "", ""][1]
        name = getattr(getattr(function, "func", function), "__name__", "").strip("<>")
        name = name if name.isidentifier() and name != "lambda" else "custom"
        metric = cls(function, name, "prob" in second or "score" in second or name == "log_loss")
        y = y[:: 1 + len(y) // 5000]
        perfect = np.eye(task.outputs)[y] if task.class_names else y
        plain = np.tile(task.constant(y, None), (len(y), 1))
        try:
            best, usual = (
                metric._value(task, Scored(y, each, task.decide(each), None), None)
                for each in (perfect, plain)
            )
        except Exception as error:
            raise OptionError(f"The metric {name} failed on the true answers: {error}") from error
        if not np.isfinite([best, usual]).all() or best == usual:
            raise OptionError(
                f"The metric {name} gives perfect answers {best}, and a constant one {usual}."
            )
        if any(each.has_metric(name) for each in TASKS.values()) or is_loss(name) != (best < usual):
            name += "_loss" if best < usual else "_score"
        return cls(function, name, metric.wants_proba)

    def statistic(self, task: Task, scored: Scored, resamples: Resamples) -> Statistic:
        """Take the interval from a jackknife over groups of whole units."""
        weights, group = resamples.weights, resamples.units % _GROUPS
        value, influence = self._value(task, scored, weights), np.zeros(len(weights))
        for rows in group != np.unique(group)[:, None] if np.ptp(group) else ():
            rest = Scored(
                scored.y[rows],
                scored.outputs[rows],
                None if scored.decided is None else scored.decided[rows],
                None,
            )
            influence[~rows] = (value - self._value(task, rest, weights[rows])) / weights[
                ~rows
            ].sum()
            # The group's units are resampled apart, which would average its effect away.
            influence[~rows] *= len(np.unique(resamples.units[~rows])) ** 0.5
        influence = np.nan_to_num(influence)
        return Statistic(
            linearised(value, influence - np.average(influence, weights=weights), resamples),
            -np.inf,
        )

    def _value(self, task: Task, scored: Scored, weights: Floats | None) -> float:
        true: Any = scored.y
        predicted: Any = task.refined(scored.outputs) if scored.decided is None else scored.decided
        if task.class_names and task.classes is not None:
            true, predicted = task.classes[true], task.classes[predicted]
        if self.wants_proba and scored.decided is not None:
            predicted = scored.outputs[:, 1] if len(task.class_names) == 2 else scored.outputs
        is_weighted = weights is not None and np.ptp(weights) > 0
        takes_weights = "sample_weight" in inspect.signature(self.function).parameters
        if is_weighted and not takes_weights:
            raise OptionError(f"The rows have weights, so {self.name} needs a `sample_weight`.")
        arrays = (each[:, 0] if each.shape[1:] == (1,) else each for each in (true, predicted))
        return float(self.function(*arrays, **({"sample_weight": weights} if is_weighted else {})))
