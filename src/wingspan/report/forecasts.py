"""The report of a forecast: forecasts over history, the error by step, and the worst series."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.panel.rows import time_texts
from wingspan.model.forecast import ForecastModel
from wingspan.model.forecast.evaluation import Hindcast
from wingspan.model.wording import METRIC_NAMES, SAME_AS_NOW, SEASONAL_NAIVE, rule_key
from wingspan.report.charts import BLUE, GREY, INK, ORANGE, Chart, Marks
from wingspan.report.page import common_facts, fill

_SHOWN, _WORST_DRAWN, _WORST_LISTED = 4, 2, 8
_RULE_COLOURS = {SAME_AS_NOW: GREY, SEASONAL_NAIVE: ORANGE}


@dataclass(frozen=True)
class SeriesScore:
    name: str
    score: float
    baseline: float
    coverage: float


def render_forecast(
    model: ForecastModel, hindcast: Hindcast, command: str, scores: Mapping[str, Any] | None = None
) -> bytes:
    """`scores` are those of `evaluate`. Without them, the page is about the model's backtests."""
    pages, every = _Drawings(model, hindcast), scores["all_steps"] if scores else model.summary
    ranked = pages.ranked()
    has_worst = len(ranked) > _SHOWN + 1
    others = ranked[_WORST_DRAWN:] if has_worst else ranked
    examples = pages.over_history(np.array([part[len(part) // 2] for part in _quarters(others)]))
    if len(ranked) == 1:
        examples = pages.through_time(int(ranked[0]))
    facts = common_facts(model, hindcast.history.source, command, scores) | {
        **dict.fromkeys(["labels", "tags", "positive", "targets", "costs"]),
        "noun": "forecast",
        "is_weighted": hindcast.history.panel.weights is not None,
        "schema": model.schema,
        "every": every,
        "loss": METRIC_NAMES[pages.loss_name],
        "baseline": hindcast.outcomes.baseline_rule,
        "series": len(ranked),
        "examples": examples,
        "by_step": pages.by_step(every),
        "worst": [pages.score(each) for each in ranked[:_WORST_LISTED]] if ranked[1:].size else [],
        "worst_charts": pages.over_history(ranked[:_WORST_DRAWN]) if has_worst else [],
    }
    return fill("forecast.html", facts)


class _Drawings:
    def __init__(self, model: ForecastModel, hindcast: Hindcast) -> None:
        self._schema, self._hindcast, self._task = model.schema, hindcast, model.forecast_task
        outcomes, forecasts = hindcast.outcomes, hindcast.forecasts
        self.loss_name = {"pinball": "mae"}.get(self._task.loss_metric, self._task.loss_metric)
        series, count = outcomes.series[outcomes.cells[0]], int(outcomes.series.max()) + 1
        baseline = outcomes.rules[outcomes.baseline_rule]
        self._own, self._naive = (
            outcomes.losses_by(series, f, count) for f in (forecasts, baseline)
        )
        self._covered = outcomes.coverage_by(series, forecasts, count)

    def ranked(self) -> Index:
        """Return the series that were scored, the worst first."""
        scored = np.flatnonzero(~np.isnan(self._covered))
        return scored[np.argsort(-np.nan_to_num(self._own[scored]), kind="stable")]

    def _name(self, series: int) -> str:
        targets, (number, target) = self._schema.targets, divmod(series, self._task.outputs)
        name = self._hindcast.history.name(number)
        return ", ".join(filter(None, [name, targets[target] if targets[1:] or not name else ""]))

    def score(self, series: int) -> SeriesScore:
        values = (
            float(np.nan_to_num(each[series])) for each in (self._own, self._naive, self._covered)
        )
        return SeriesScore(self._name(series), *values)

    def _cases(self, series: int) -> Index:
        """Return a series' forecasts in the order of time: those with a whole horizon, if any."""
        outcomes = self._hindcast.outcomes
        cases = np.flatnonzero(outcomes.series == series)
        steps = np.sum(~np.isnan(outcomes.truth[cases]), axis=1)
        cases = cases[steps >= 0.8 * steps.max()]
        return np.asarray(cases[np.argsort(outcomes.rows[cases])])

    def over_history(self, chosen: Index) -> list[Chart]:
        return [self._chart(series, int(self._cases(series)[-1])) for series in chosen.tolist()]

    def through_time(self, series: int) -> list[Chart]:
        cases = self._cases(series)
        spread = np.unique(np.linspace(0, len(cases) - 1, _SHOWN).round().astype(int))
        return [self._chart(series, case) for case in cases[spread].tolist()]

    def _chart(self, series: int, case: int) -> Chart:
        schema, panel = self._schema, self._hindcast.history.panel
        frequency, horizon, target = schema.frequency, schema.horizon, series % panel.targets
        row = self._hindcast.outcomes.rows[case : case + 1]
        before = int(panel.keys[row[0]] - panel.keys[panel.bounds[series // panel.targets]])
        back = min(before, max(2 * horizon, 2 * min(schema.season, 60), 20))
        values = panel.window(row, -back, horizon, slice(target, target + 1)).ravel()
        periods, ahead = np.arange(-back, horizon + 1), np.arange(1, horizon + 1)
        forecast, *ends = self._hindcast.forecasts[case].T

        def dates(steps: Index) -> list[str]:
            return _short_dates(time_texts(frequency.after(panel.times[row], steps), frequency))

        ticks = np.unique(
            np.linspace(0.1 * horizon - 0.9 * back, 0.9 * horizon - 0.1 * back, 3).astype(int)
        )
        band = f"{100 * self._task.coverage:g}% interval"
        marks = [
            Marks(ahead, ends, "band" if horizon > 1 else "bars", "#a9c5e4", band),
            Marks(periods, values, "trace", INK, "What happened"),
            Marks(ahead, forecast, "line" if horizon > 8 else "points", BLUE, "Forecast"),
        ]
        [origin] = time_texts(panel.times[row], frequency)
        across = schema.clock.column if schema.clock else "row"
        labelled = list(zip(ticks.tolist(), dates(ticks), strict=True))
        note = f"The forecast was made at {origin}."
        return Chart(
            self._name(series), note, across, schema.targets[target], marks, x_ticks=labelled
        )

    def by_step(self, scores: Mapping[str, Any]) -> list[Chart]:
        if len(steps := scores["steps"]) < 2:
            return []

        def column(name: str) -> Floats:
            return np.array([each[rule_key(name)] for each in steps])

        ahead, across = column("step"), f"{self._schema.frequency.noun}s ahead"
        style: Any = "points" if len(steps) <= 24 else "line"
        rules = self._hindcast.outcomes.rules
        best = min(column(rule).max() for rule in rules)
        # A naive forecast that is far worse than the other would flatten the rest.
        shown = [rule for rule in rules if column(rule).max() <= 4 * best]
        errors = [Marks(ahead, column(r), "line", _RULE_COLOURS[r], r.capitalize()) for r in shown]
        errors.append(Marks(ahead, column("score"), style, BLUE, "The model"))
        span, wanted = (0.5, ahead[-1] + 0.5), 100 * scores["interval_coverage"]["wanted"]
        top = 1.05 * max(np.max(marks.y) for marks in errors) or 1
        covered = 100 * column("coverage")
        shares = [Marks(span, [wanted] * 2, "guide", GREY), Marks(ahead, covered, style)]
        lowest = max(0, min(wanted - 20, covered.min() - 3))
        return [
            Chart(
                "Error at each step",
                "Lower is better.",
                across,
                METRIC_NAMES[self.loss_name],
                errors,
                (span, (0, top)),
                whole_x=True,
            ),
            Chart(
                "True values within the interval",
                f"The dashed line is the aim, {wanted:g}%.",
                across,
                "%",
                shares,
                (span, (lowest, 101)),
                whole_x=True,
            ),
        ]


def _quarters(items: Index) -> list[Index]:
    return np.array_split(items, min(_SHOWN, len(items)))


def _short_dates(texts: list[str]) -> list[str]:
    """Leave out seconds that are all zero, and the year beside a time of day."""
    if all(len(text) == 19 and text.endswith(":00") for text in texts):
        return [text[5:16] for text in texts]
    return [text[11:] if len(text) > 18 else text for text in texts]
