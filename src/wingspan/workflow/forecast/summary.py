"""What a run says of a forecast: at its start, and in the model's summary."""

import logging
from typing import Any

import numpy as np

from wingspan.errors import counted, listing
from wingspan.evaluation.findings import Finding, finding
from wingspan.forecasting.backtests import Backtests
from wingspan.model.forecast.scores import Outcomes
from wingspan.model.wording import RULE_WORDS, SAME_AS_NOW
from wingspan.workflow.forecast.choice import ENSEMBLE, Choice
from wingspan.workflow.forecast.reading import Series
from wingspan.workflow.forecast.search import Search
from wingspan.workflow.summary import announce_left_out

log = logging.getLogger(__name__)

_MANY_MISSING = 0.1
_FEW_VALUES = 60
_LARGE_GAIN = 0.05


def announce(series: Series, backtests: Backtests, findings: list[Finding]) -> None:
    schema = series.schema
    targets, extent = listing(schema.targets), schema.describe()[0][1]
    log.info(f"Task: forecasting {targets} in {series.count:,} series, {extent}.")
    uses = {
        "known": "Known ahead: {}.",
        "static": "Constant in each series: {}.",
        "past": "Known only up to now: {}. If the future of one is known, name it with --known.",
    }
    for name, sentence in uses.items():
        if columns := schema.columns(name):
            log.info(sentence.format(listing(column.name for column in columns)))
    announce_left_out(schema)
    log.info(
        f"Learning from {counted(series.rows, 'row')}, split {_split_rule(series, backtests)}."
    )
    for found in findings:
        log.warning(found["message"])


def _split_rule(series: Series, backtests: Backtests) -> str:
    back = ", ".join(f"{cutoff:,}" for cutoff in backtests.cutoffs)
    end = "the end" if backtests.is_aligned else "the end of each series"
    clock, noun = series.schema.clock, series.schema.frequency.noun
    order = repr(clock.column) if clock else "the rows"
    return f"in the order of {order}, by backtests that begin {back} {noun}s before {end}"


def check_series(series: Series) -> list[Finding]:
    """Find missing periods that are so many that what they stand for matters."""
    schema, panel = series.schema, series.history.panel
    missing = 1 - panel.is_observed.sum() / panel.lengths.sum()
    if missing < _MANY_MISSING:
        return []
    message = (
        f"{missing:.0%} of the {schema.frequency.noun}s have no value of "
        f"{listing(schema.targets)}. They are taken to be unknown, and not zero."
    )
    values = panel.values[:, : panel.targets]
    if np.nanmin(values) == 1 and not np.nansum(values % 1):
        message += " These counts are never zero, so if a missing row means zero, add such rows."
    return [finding("missing-periods", schema.targets, message)]


def summarise(
    series: Series, search: Search, outcomes: Outcomes, choice: Choice, findings: list[Finding]
) -> dict[str, Any]:
    schema, scores, backtests = series.schema, choice.scores, search.backtests
    score = scores["metrics"][scores["metric"]]
    late = _diagnosis(series, choice, search.budget.stop.is_set())
    for found in late:
        log.warning(found["message"])
    return {
        "task": series.task.learned_as,
        "kind": schema.kind,
        "model": choice.name,
        "loss": series.task.loss_metric,
        "score": score["value"],
        "interval": [score["low"], score["high"]],
        "baseline": score["baseline"],
        "seconds": 0.0,
        "leaderboard": choice.leaderboard,
        "findings": [*findings, *late],
        "doubtful": False,
        "members": choice.weights if choice.name == ENSEMBLE else {},
        "simpler": choice.simpler,
        "failures": dict(search.failures),
        "split": {
            "rule": _split_rule(series, backtests),
            "by": "time" if schema.clock else "order",
            "columns": [schema.clock.column] if schema.clock else [],
            "folds": len(backtests.cutoffs),
            "rows": scores["rows"],
        },
        **scores,
        "rows": series.origins,
        "series": series.count,
        "horizon": schema.horizon,
        "period": schema.frequency.noun,
        "seasons": list(schema.seasons),
        "steps": outcomes.by_step(choice.forecasts),
        "interrupted": search.budget.stop.is_set(),
    }


def _diagnosis(series: Series, choice: Choice, was_stopped: bool) -> list[Finding]:
    if choice.has_signal:
        return []
    targets, rule = series.schema.targets, choice.scores["gain"]["rule"]
    name = SAME_AS_NOW if rule == RULE_WORDS[SAME_AS_NOW] else "same as last season"
    cause = (
        "The series may change at random, as a share price does, and then no forecast can do "
        "better. Add columns that move before the target does, or try another --horizon."
    )
    if (count := choice.scores["rows"]) < _FEW_VALUES * series.schema.horizon**0.5:
        cause = f"With {counted(count, 'value')} in the backtests, only a large gain could show."
    elif (gain := choice.scores["gain"])["value"] > _LARGE_GAIN * abs(gain["rule_score"]):
        cause = "The model does better, but the backtests span too few horizons to rule out chance."
    if was_stopped:
        cause = "The search was interrupted, and --resume goes on with it."
    message = f'In the backtests, nothing clearly beats "{name}" for {listing(targets)}. {cause}'
    return [finding("no-signal", targets, message)]
