"""Scoring a model that forecasts on data that it did not learn from."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.examples import Request
from wingspan.data.panel.rows import History
from wingspan.data.table.cells import Table
from wingspan.data.table.frames import join, value_columns
from wingspan.data.table.notation import Notation
from wingspan.errors import DataError, OptionError
from wingspan.evaluation.segments import segment_scores, segments_of
from wingspan.model.disagreement import disagreement
from wingspan.model.forecast.scores import Outcomes
from wingspan.model.scoring import Evaluation
from wingspan.model.wording import SAME_AS_NOW

if TYPE_CHECKING:
    from wingspan.model.forecast.model import ForecastModel

log = logging.getLogger(__name__)

_MOST_CELLS = 2_000_000


@dataclass(frozen=True)
class Hindcast:
    """Forecasts from some origins in a history, beside what then happened."""

    history: History
    outcomes: Outcomes
    forecasts: Floats  # Its shape is (cases, steps, 3).


def forecast_from(
    model: "ForecastModel", history: History, origins: Index, most: int = _MOST_CELLS
) -> Hindcast:
    """Forecast from these rows, or from as many of them as give `most` values."""
    schema, panel = model.schema, history.panel
    if len(origins) > (count := max(1, most // (schema.horizon * panel.targets))):
        log.info(f"Scoring a sample of {count:,} of the {len(origins):,} origins of forecasts.")
        origins = np.sort(np.random.default_rng(0).choice(origins, count, replace=False))
    times = schema.frequency.count(panel.times[origins])
    outcomes = Outcomes.after(schema, model.forecast_task, panel, origins, times)
    forecasts = model.run(schema.inputs(panel, origins)).reshape(-1, schema.horizon, 3)
    return Hindcast(history, outcomes, forecasts)


def scorable_origins(history: History, horizon: int) -> Index:
    """Return the rows whose series has a value one horizon later."""
    panel = history.panel
    ahead = panel.find(panel.keys + horizon)
    if not len(origins := np.flatnonzero((ahead >= 0) & panel.is_observed[ahead])):
        raise DataError(
            f"{history.source} has no series that spans more than the horizon of {horizon:,}, so "
            "no forecast can be both made and scored. Put each series' history before its new rows."
        )
    return origins


def all_steps(model: "ForecastModel", hindcast: Hindcast) -> dict[str, Any]:
    """Return the scores of all steps together, which compare with those of the backtests."""
    scores = hindcast.outcomes.scores(hindcast.forecasts, model.summary["metric"])
    scores |= {"steps": hindcast.outcomes.by_step(hindcast.forecasts)}
    scores["findings"] = disagreement(model.summary, scores, [])
    for found in scores["findings"]:
        log.warning(found["message"])
    return scores


def evaluate(
    model: "ForecastModel", data: object, y: object, request: Request, by: str | Sequence[str]
) -> tuple[dict[str, Any], Hindcast]:
    """Score each row's prediction against the row one horizon later, and then all steps."""
    schema, by = model.schema, [by] if isinstance(by, str) else by
    if request.relabel:
        raise OptionError("--relabel renames classes, and a forecast has none.")
    data, y = data if isinstance(data, tuple) else (data, y)
    if by or y is not None:
        data = schema.whole_table(data, request)
    if isinstance(data, Table) and y is not None:
        given = value_columns(y, "y")
        data = join(
            data,
            replace(given, columns=dict(zip(schema.targets, given.columns.values(), strict=False))),
        )
    history = schema.history(data, request, weight=model.content.roles.weight)
    hindcast = forecast_from(model, history, scorable_origins(history, schema.horizon))
    last, every = hindcast.outcomes.last_step(), all_steps(model, hindcast)
    scores = last.scores(hindcast.forecasts, model.summary["metric"], SAME_AS_NOW)
    scores |= {
        "step": schema.horizon,
        "all_steps": every,
        "findings": every["findings"],
        "doubtful": False,
    }
    if isinstance(data, Table) and by:
        read = np.empty(len(history.panel), np.intp)
        read[history.rows] = np.arange(len(data))
        table, notation = (
            data.take(read[last.rows[last.cells[0]]]),
            Notation(request.options, schema.table.habits),
        )
        said = (
            last.scorer,
            hindcast.forecasts[last.cells],
            None,
            last.rule_outputs(SAME_AS_NOW),
            scores,
        )
        names = [table.pick(name, "--by") for name in by]
        parts = (segment_scores(name, segments_of(table, name, notation), *said) for name in names)
        scores["segments"] = list(chain.from_iterable(parts))
    return Evaluation(scores), hindcast
