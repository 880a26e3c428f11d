"""Forecasting: a regression of each step ahead, with the metrics that forecasts are judged by."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from msgspec import Meta

from wingspan.arrays import Floats, Labels
from wingspan.tasks.base import Loss, Prediction, Resamples, Scored, Statistic
from wingspan.tasks.regression import Regression

if TYPE_CHECKING:
    from wingspan.data.draft import Draft

_OWN = ("mase", "wape", "pinball")


@dataclass(frozen=True)
class Forecast(Regression):
    """The graph gives a forecast and the two ends of its interval, for each target and step.

    What is scored is one step of one forecast. Its labels are the true value and the divisor of
    MASE, and its outputs are the forecast and the two ends. A plain `pinball` is the mean pinball
    loss of those three, each at its own quantile.
    """

    horizon: Annotated[int, Meta(ge=1)] = 1

    name: ClassVar[str] = "forecast"
    metrics: ClassVar[tuple[str, ...]] = (*_OWN, *Regression.metrics)
    losses: ClassVar[tuple[str, ...]] = (*_OWN, *Regression.losses)
    default_metric = "mase"

    @property
    def loss(self) -> Loss:
        return "quantile" if self.loss_metric in _OWN else super().loss

    @property
    def quantile(self) -> float | None:
        return 0.5 if self.loss_metric in _OWN else super().quantile

    @property
    def loss_metric(self) -> str:
        return "rmse" if self.metric == "r2" else super().loss_metric

    @property
    def width(self) -> int:
        return 3 * self.outputs * self.horizon

    def refined(self, raw: Floats) -> Floats:
        return raw  # The graph itself keeps its outputs within their bounds.

    def steps(self, raw: Floats) -> Floats:
        """Give what the graph returns the shape (origins, targets, steps, 3)."""
        return raw.reshape(len(raw), self.outputs, self.horizon, 3)

    def decode(self, raw: Floats) -> Prediction:
        """Return the last step, since a row's prediction is for the row one horizon later."""
        last = self.steps(raw)[:, :, -1]
        value, low, high = np.moveaxis(last[:, 0] if self.outputs == 1 else last, -1, 0)
        return Prediction(value, low=low, high=high)

    def add_decoding(self, draft: "Draft", outputs: str) -> None:
        graph = draft.graph
        shape: list[int] = [self.outputs] if self.outputs > 1 else []
        steps = graph.op("Reshape", outputs, [-1, *shape, self.horizon, 3])
        interval = f"end of a {100 * self.coverage:g}% prediction interval"
        names = {"prediction": "forecast", "low": f"low {interval}", "high": f"high {interval}"}
        every = {name: graph.op("Gather", steps, k, axis=-1) for k, name in enumerate(names)}
        for name, meaning in names.items():
            last = graph.op("Gather", every[name], -1, axis=-1)
            meaning = f"The {meaning}, for step {self.horizon}"
            draft.output(name, last, np.float64, ["origin", *shape], meaning)
        for name, meaning in names.items():
            meaning, dimensions = f"The {meaning}, for each step", [*shape, self.horizon]
            draft.output(f"{name}_steps", every[name], np.float64, ["origin", *dimensions], meaning)

    def facts(self) -> dict[str, object]:
        return super().facts() | {"horizon": self.horizon}

    def row_losses(self, y: Labels, outputs: Floats) -> Floats:
        """Return the losses of point forecasts. Those that MASE cannot scale are zero."""
        if self.loss_metric in _OWN:
            errors = np.abs(outputs[:, 0] - y[:, 0])
            return np.nan_to_num(errors / y[:, 1]) if self.loss_metric == "mase" else errors
        return self.plain.row_losses(y[:, :1], outputs[:, :1])

    def statistics(
        self, scored: Scored, resamples: Resamples, names: Sequence[str]
    ) -> dict[str, Statistic]:
        (true, divisor), errors = scored.y.T, scored.outputs - scored.y[:, :1]
        sizes, found = np.abs(errors[:, 0]), {}

        def ratio(above: Floats, below: Floats | float) -> Statistic:
            return Statistic((resamples.sums(above) / resamples.sums(below))[:, 0])

        for name in names:
            if name == "mase":
                found[name] = ratio(np.nan_to_num(sizes / divisor), 1.0 * np.isfinite(divisor))
            elif name == "wape":
                found[name] = ratio(sizes, np.abs(true))
            elif name == "pinball":
                levels = np.array([self.quantile or 0.5, *self.tails])
                found[name] = ratio((np.maximum(errors, 0) - levels * errors).mean(axis=1), 1.0)
            elif self.plain.has_metric(name):
                points = Scored(scored.y[:, :1], scored.outputs[:, :1], None, None)
                found |= self.plain.statistics(points, resamples, [name])
        return found

    @property
    def tails(self) -> tuple[float, float]:
        """The quantiles at the two ends of an interval."""
        return (1 - self.coverage) / 2, (1 + self.coverage) / 2

    @property
    def plain(self) -> Regression:
        """The regression of one value, which has the metrics that are not a forecast's own."""
        metric = None if self.metric in _OWN else self.metric
        return Regression(self.columns[:1], self.units[:1], metric=metric)
