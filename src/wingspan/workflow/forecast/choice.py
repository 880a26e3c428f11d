"""Choosing among the candidates of a forecast, and scoring the choice without flattery.

The blend that forecasts a fold, and the intervals around it, are learned from the other folds.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wingspan.arrays import Floats
from wingspan.evaluation.custom import CustomMetric
from wingspan.evaluation.intervals import Bootstrap
from wingspan.forecasting.bands import StepBands
from wingspan.forecasting.blend import blend_weights
from wingspan.model.forecast.scores import Outcomes
from wingspan.model.wording import SAME_AS_NOW, SEASONAL_NAIVE
from wingspan.tasks import is_loss
from wingspan.tasks.base import Resamples, Scored, Statistic, Task
from wingspan.tasks.forecast import Forecast
from wingspan.workflow.forecast.search import Search

ENSEMBLE = "ensemble"

_RULES = {SAME_AS_NOW: "naive", SEASONAL_NAIVE: "seasonal-naive"}
_MOST_BLENDED = 40_000
_NEAR = 0.18  # A member whose loss is within this share of the least has a place in the prior.
_LEAST_GAIN = 0.01  # A smaller gain over a naive forecast is not worth a claim.
# A naive forecast is kept unless the blend wins this share of the resamples, or gains this much.
_LIKELY, _CLEAR_GAIN = 0.8, 0.04


@dataclass(frozen=True)
class Choice:
    name: str
    weights: dict[str, float]
    bands: StepBands
    forecasts: Floats  # Those of the backtests, with their intervals.
    scores: dict[str, Any]
    leaderboard: list[dict[str, Any]]
    simpler: str | None
    has_signal: bool


class _PointMetric(CustomMetric):
    """The user's function is given the true values and the forecasts, and nothing else."""

    def statistic(self, task: Task, scored: Scored, resamples: Resamples) -> Statistic:
        assert isinstance(task, Forecast)
        points = Scored(scored.y[:, :1], scored.outputs[:, :1], None, None)
        return super().statistic(task.plain, points, Bootstrap(resamples.units, None))


class Chooser:
    def __init__(self, search: Search, outcomes: Outcomes) -> None:
        self._search, self._outcomes, self._task = search, outcomes, search.task
        self._scorer, cases = outcomes.scorer, search.checked
        self._metric = self._task.metric or self._task.default_metric
        if callable(function := search.options.metric):
            custom = _PointMetric.of(function, self._task.plain, self._scorer.y[:, :1])
            self._scorer, self._metric = replace(self._scorer, custom=custom), custom.name
        self._floors = np.resize(self._task.bounds[0], len(cases))[:, None]
        results = search.results.copy()  # After a stop, a fit may yet finish in its thread.
        self._unbounded = {n: cases.in_own_units(r.predicted) for n, r in results.items()}
        self._stretches = outcomes.times // max(1, self._task.horizon / 2)
        self._folds = search.folds[outcomes.cells[0]]

    def choose(self) -> Choice:
        points = {name: self._bounded(each) for name, each in self._unbounded.items()}
        weights = {name: {name: 1.0} for name in points}
        if len(points) > 1:
            weights[ENSEMBLE], points[ENSEMBLE] = self._blend()
        scores = {name: self._score(each) for name, each in points.items()}
        name = list(points)[-1]
        rules = {rule: self._score(each) for rule, each in self._outcomes.rules.items()}
        rule = min(rules, key=lambda each: rules[each][0])
        gain = (rules[rule][0] - scores[name][0]) / (abs(rules[rule][0]) or 1)
        has_signal = self._beats(scores[name], rules[rule]) and gain > _LEAST_GAIN
        has_signal &= self._wins_most_folds(points[name], self._outcomes.rules[rule])
        is_likely_better = np.mean(scores[name] < rules[rule]) > _LIKELY and gain > _LEAST_GAIN
        if not (is_likely_better or gain > _CLEAR_GAIN) and _RULES[rule] in points:
            name = _RULES[rule]
        simpler = next((n for n in points if not self._beats(scores[name], scores[n])), name)
        if self._search.options.simplest:
            name = simpler

        forecasts = self._with_intervals(points[name])
        found = self._outcomes.scores(forecasts, self._metric, scorer=self._scorer)
        found = self._outcomes.widened(found, forecasts, self._scorer)
        order = sorted(scores, key=lambda each: (each != name, scores[each][0]))
        return Choice(
            name,
            weights[name],
            self._bands(points[name], np.ones(len(forecasts), bool)),
            forecasts,
            found,
            [self._entry(each, scores[each], weights[each]) for each in order],
            simpler if simpler != name and has_signal else None,
            has_signal,
        )

    def _bounded(self, forecasts: Floats) -> Floats:
        return np.asarray(np.maximum(forecasts, self._floors))

    def _score(self, forecasts: Floats) -> Floats:
        """Return the metric on the backtests and on each resample, with less as the better."""
        outputs = forecasts[self._outcomes.cells][:, None]
        # The three quantiles of the plain pinball loss are led by the median.
        name = "mae" if self._metric == "pinball" else self._metric
        values = self._scorer.statistics(outputs, None, [name])[name].values
        if not np.isfinite(values[0]) and name != "mae":
            self._metric = "mae"
            return self._score(forecasts)
        return values * (1 if is_loss(name) else -1)

    def _beats(self, scores: Floats, others: Floats) -> bool:
        gain = self._scorer.bootstrap.estimate(Statistic(others - scores, -np.inf))
        return bool(gain and gain["low"] > 0)

    def _wins_most_folds(self, forecasts: Floats, rule: Floats) -> bool:
        """Series that move together err together, which resampling them would not show."""
        count = len(self._search.backtests.cutoffs)
        own, naive = (
            self._outcomes.losses_by(self._folds, each, count) for each in (forecasts, rule)
        )
        gains = 1 - own[naive > 0] / naive[naive > 0]
        is_tested = self._outcomes.has_many_series and len(gains)
        return not is_tested or bool(gains.min() > 0.2 * gains.mean())

    def _blend(self) -> tuple[dict[str, float], Floats]:
        """Return the weights, and forecasts for which each fold had the other folds' weights."""
        stacked, folds = np.array(list(self._unbounded.values())), self._search.folds
        blended = np.zeros_like(stacked[0])
        for fold in np.unique(folds):
            weights = self._weights(stacked, self._folds != fold)
            blended[folds == fold] = np.tensordot(weights, stacked[:, folds == fold], 1)
        weights = self._weights(stacked, self._folds >= 0)
        kept = {name: w for name, w in zip(self._unbounded, weights.tolist(), strict=True) if w}
        return kept, self._bounded(blended)

    def _weights(self, stacked: Floats, is_used: np.ndarray) -> Floats:
        if not is_used.any():  # One fold has no other to learn from.
            is_smoothed = np.array([name not in _RULES.values() for name in self._unbounded])
            return np.asarray((is_smoothed + 1e-9) / (is_smoothed + 1e-9).sum())
        chosen = np.flatnonzero(is_used)
        chosen = np.random.default_rng(0).permutation(chosen)[:_MOST_BLENDED]
        case, step = (each[chosen] for each in self._outcomes.cells)
        y, mass, floors = (
            self._scorer.y[chosen],
            self._scorer.bootstrap.weights[chosen],
            self._floors[case],
        )
        y = np.asfortranarray(y)

        def loss(forecasts: Floats) -> float:
            return self._task.mean_loss(y, np.maximum(forecasts[:, None], floors), mass)

        forecasts = stacked[:, case, step]
        losses = np.array([loss(each) for each in forecasts]) ** self._task.loss_power
        prior = np.maximum(0, 1 + _NEAR - (losses + 1e-300) / (losses.min() + 1e-300))
        # Series share their luck in any one period, so trust grows with the periods as well.
        is_case = np.isin(np.arange(stacked.shape[1]), case)
        count, periods = self._independent(is_case), len(np.unique(self._stretches[is_case]))
        trust = count / (count + 30) * (0.3 + 0.55 * periods / (periods + 100))
        return blend_weights(forecasts, loss, prior / prior.sum(), trust)

    def _independent(self, is_used: np.ndarray) -> float:
        """Count the forecasts among some cases that lie at least half a horizon apart."""
        return len(np.unique(self._outcomes.series[is_used] + 1j * self._stretches[is_used]))

    def _bands(self, points: Floats, is_used: np.ndarray) -> StepBands:
        cases = replace(self._search.checked, truth=self._outcomes.truth)
        is_used = is_used & ~np.isnan(cases.truth).all(axis=1)
        return StepBands.learn(
            cases[is_used],
            points[is_used],
            self._search.folds[is_used],
            self._task.tails,
            self._independent(is_used),
        )

    def _with_intervals(self, points: Floats) -> Floats:
        found, folds = np.repeat(points[:, :, None], 3, axis=2), self._search.folds
        for fold in np.unique(self._folds):
            own = folds == fold
            bands = self._bands(points, ~own if np.ptp(self._folds) else own)
            ends = bands.around(self._search.checked[own], points[own])
            found[own, :, 1:] = np.maximum(np.stack(ends, axis=2), self._floors[own, :, None])
        return found

    def _entry(self, name: str, scores: Floats, weights: dict[str, float]) -> dict[str, Any]:
        values = (
            scores * (1 if is_loss(self._metric) else -1) / (2 if self._metric == "pinball" else 1)
        )
        found = self._scorer.bootstrap.estimate(
            Statistic(values, 0 if is_loss(self._metric) else -np.inf)
        )
        assert found is not None
        return {
            "model": name,
            "score": found["value"],
            "interval": [found["low"], found["high"]],
            "folds": len(self._search.backtests.cutoffs),
            "seconds": round(sum(self._search.results[each].seconds for each in weights), 2),
        }
