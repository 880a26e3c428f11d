"""Scoring forecasts against what then happened, beside the naive forecasts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.panel.panel import Panel
from wingspan.data.panel.schema import ForecastSchema
from wingspan.errors import DataError
from wingspan.evaluation.dependence import time_blocks
from wingspan.evaluation.intervals import Bootstrap
from wingspan.evaluation.metrics import Scorer
from wingspan.evaluation.periods import widened_for_periods
from wingspan.model.wording import RULE_WORDS, SAME_AS_NOW, SEASONAL_NAIVE, rule_key
from wingspan.tasks import is_loss
from wingspan.tasks.base import Statistic
from wingspan.tasks.forecast import Forecast

MANY_SERIES = 20  # With fewer, stretches of time are resampled in place of series.
_MOST_UNITS, _MOST_BLOCKS, _MOST_STEPS = 200, 30, 200


@dataclass(frozen=True)
class Outcomes:
    """What happened after some origins. Each array has a row for each target of each origin."""

    task: Forecast
    rows: Index  # The origin's row in the panel.
    series: Index  # Its series and its target, as one number.
    times: Floats  # Its place in time, in periods.
    truth: Floats  # A column for each step, with NaN where there is nothing to score.
    weights: Floats
    divisors: Floats  # Those of MASE.
    rules: dict[str, Floats]  # The naive forecasts, by name. The last is the baseline.

    @classmethod
    def after(
        cls, schema: ForecastSchema, task: Forecast, panel: Panel, origins: Index, times: Floats
    ) -> Self:
        count, horizon, season = panel.targets, schema.horizon, schema.season

        def window(first: int, last: int, rows: Index = origins) -> Floats:
            found = panel.window(rows, first, last, slice(0, count))
            return found.transpose(0, 2, 1).reshape(len(rows) * count, -1)

        seen = np.where(np.isnan(panel.values[:, :count]), -1, np.arange(len(panel))[:, None])
        latest = np.maximum.accumulate(seen, axis=0)[origins]
        now = np.take_along_axis(panel.values[:, :count], latest, axis=0).reshape(-1, 1)
        has_past = (latest >= 0) & (panel.keys[origins, None] - panel.keys[latest] < schema.window)
        rules = {SAME_AS_NOW: now.repeat(horizon, axis=1)}
        if season > 1:
            last_cycle = window(1 - season, min(0, horizon - season))[
                :, np.arange(horizon) % season
            ]
            rules[SEASONAL_NAIVE] = np.where(np.isnan(last_cycle), now, last_cycle)
        weights = np.ones((len(origins), horizon))
        if panel.weights is not None:
            weights = panel.weights[panel.find(panel.keys[origins, None] + 1 + np.arange(horizon))]
        weights = weights.repeat(count, axis=0)
        truth = np.where(has_past.reshape(-1, 1) & (weights > 0), window(1, horizon), np.nan)
        series = (panel.series(origins)[:, None] * count + np.arange(count)).ravel()
        divisors = panel.naive_errors(origins, season).ravel()
        return cls(
            task,
            origins.repeat(count),
            series,
            times.repeat(count),
            truth,
            weights,
            divisors,
            rules,
        )

    def last_step(self) -> Self:
        is_last = np.arange(self.truth.shape[1]) == self.truth.shape[1] - 1
        return replace(self, truth=np.where(is_last, self.truth, np.nan))

    @cached_property
    def cells(self) -> tuple[Index, Index]:
        """The case and the step of each value that is scored."""
        case, step = np.nonzero(~np.isnan(self.truth))
        return case, step

    @cached_property
    def scorer(self) -> Scorer:
        """Each step counts the same, although fewer origins may reach the later ones."""
        (case, step), horizon = self.cells, self.truth.shape[1]
        if not len(case):
            raise DataError("No forecast has a true value to be scored against.")
        units = np.unique(self.series[case], return_inverse=True)[1]
        if not self.has_many_series:
            # Forecasts that are less than a horizon apart share their errors.
            blocks = int(np.clip(np.ptp(self.times) / (2 * horizon), 3, _MOST_BLOCKS))
            units = time_blocks(self.times[case] + step * (np.ptp(self.times) < 2), blocks)
        weights = self.weights[case, step] / np.bincount(step)[step]
        y = np.column_stack([self.truth[case, step], self.divisors[case]])
        return Scorer(self.task, y, Bootstrap(units % _MOST_UNITS, weights))

    @cached_property
    def has_many_series(self) -> bool:
        return len(np.unique(self.series[self.cells[0]] // self.task.outputs)) >= MANY_SERIES

    @property
    def baseline_rule(self) -> str:
        return list(self.rules)[-1]

    def rule_outputs(self, rule: str) -> Floats:
        """Return a naive forecast of each value, with the interval that its own errors give it."""
        (case, step), forecasts = self.cells, self.rules[rule]
        units = np.nan_to_num(self.divisors)[:, None]
        errors = (self.truth - forecasts) / np.where(units > 0, units, np.nan)
        is_scored = ~np.isnan(errors).all(axis=0)
        ends = np.zeros((2, errors.shape[1]))
        if is_scored.any():
            ends[:, is_scored] = np.nanquantile(errors[:, is_scored], self.task.tails, axis=0)
        points = forecasts[case, step]
        return np.column_stack([points, *(points + units[case, 0] * end[step] for end in ends)])

    def scores(
        self, forecasts: Floats, metric: str, rule: str | None = None, scorer: Scorer | None = None
    ) -> dict[str, Any]:
        """Score forecasts of the shape (cases, steps, 3), in the form of a summary."""
        scorer, outputs, rule = (
            scorer or self.scorer,
            forecasts[self.cells],
            rule or self.baseline_rule,
        )
        own = scorer.statistics(outputs)
        naive = {name: scorer.statistics(self.rule_outputs(name)) for name in self.rules}
        metrics: dict[str, Any] = {
            name: {
                **estimate,
                "baseline": float(naive[rule][name].values[0]),
                **{rule_key(other): float(found[name].values[0]) for other, found in naive.items()},
            }
            for name, estimate in scorer.estimates(own).items()
        }
        metric = metric if metric in metrics else "mae"  # MASE has no divisor for a flat history.
        sign = -1 if is_loss(metric) else 1
        best = max(naive, key=lambda name: sign * naive[name][metric].values[0])
        trivial = naive[best][metric].values
        gain = scorer.bootstrap.estimate(Statistic(sign * (own[metric].values - trivial), -np.inf))
        [covered] = self.coverage_by(np.zeros(len(outputs), np.intp), forecasts, 1).tolist()
        return {
            "rows": len(outputs),
            "metric": metric,
            "metrics": metrics,
            "baseline_rule": rule,
            "gain": {
                "metric": metric,
                **(gain or {}),
                "rule": RULE_WORDS[best],
                "rule_score": float(trivial[0]),
            },
            "interval_coverage": {"wanted": self.task.coverage, "value": covered},
        }

    def widened(self, scores: dict[str, Any], forecasts: Floats, scorer: Scorer) -> dict[str, Any]:
        """Make each interval one for the score in times to come."""
        times, outputs = self.times[self.cells[0]], forecasts[self.cells]
        return scores | {
            "metrics": widened_for_periods(scores["metrics"], scorer, outputs, None, times)
        }

    def losses_by(self, groups: Index, forecasts: Floats, count: int) -> Floats:
        """Return the task's loss in each group of the scored values, or NaN where there is none."""
        scorer, task = self.scorer, self.task
        losses = task.row_losses(scorer.y, forecasts[self.cells].reshape(len(groups), -1))
        weights = scorer.bootstrap.weights
        mass = {"mase": np.isfinite(scorer.y[:, 1]), "wape": np.abs(scorer.y[:, 0])}.get(
            task.loss_metric, 1
        )
        totals = np.bincount(groups, weights * mass, count)
        means = np.bincount(groups, weights * losses, count) / np.where(totals > 0, totals, np.nan)
        return np.asarray(means**task.loss_power)

    def coverage_by(self, groups: Index, forecasts: Floats, count: int) -> Floats:
        """Return the share of each group's true values that lie within their intervals."""
        true, (_, low, high) = self.truth[self.cells], forecasts[self.cells].T
        weights = self.scorer.bootstrap.weights
        totals = np.bincount(groups, weights, count)
        inside = np.bincount(groups, weights * ((low <= true) & (true <= high)), count)
        return inside / np.where(totals > 0, totals, np.nan)

    def by_step(self, forecasts: Floats) -> list[dict[str, float]]:
        """List the loss and the coverage at each step, or at evenly spaced ones of many."""
        step, horizon = self.cells[1], self.truth.shape[1]
        columns = {
            "score": self.losses_by(step, forecasts, horizon),
            **{
                rule_key(name): self.losses_by(step, each, horizon)
                for name, each in self.rules.items()
            },
            "coverage": self.coverage_by(step, forecasts, horizon),
        }
        shown = np.unique(np.linspace(0, horizon - 1, _MOST_STEPS).round().astype(int)).tolist()
        return [
            {"step": k + 1, **{name: float(values[k]) for name, values in columns.items()}}
            for k in shown
            if np.isfinite(columns["score"][k])
        ]
