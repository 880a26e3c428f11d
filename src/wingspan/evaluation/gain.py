"""What a decision needs: the gain over the best trivial rule, and the expected cost of a row."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.errors import shorten
from wingspan.evaluation.metrics import Scorer
from wingspan.evaluation.periods import widened_for_periods
from wingspan.tasks import is_loss
from wingspan.tasks.base import Statistic

COST = "cost"  # It takes the place of the metric where the user has said what mistakes cost.
_MOST_CLASSES = 6


class _Rule(NamedTuple):
    words: str
    outputs: Floats
    decided: Index | None = None


def gain_and_decision(
    scorer: Scorer,
    outputs: Floats,
    decided: Index | None,
    baseline: Floats,
    scores: Mapping[str, Any],
    has_costs: bool,
    times: Floats | None = None,
) -> dict[str, Any]:
    """Return `gain`, the `metrics` with any cost, and `decision` if the model has such a rule.

    `scores` holds the `metric`, the `metrics` and the `baseline_rule`. A score there may have been
    corrected for the choice of the model, and the gain is then corrected by as much. `times` are
    those of the rows, under a time split.
    """
    metric, metrics = COST if has_costs else scores["metric"], scores["metrics"]
    own = _values(scorer, _Rule("", outputs, decided), metric)
    rules = [
        (rule.words, _values(scorer, rule, metric))
        for rule in _trivial_rules(scorer, baseline, metric, scores["baseline_rule"])
    ]
    sign = -1 if is_loss(metric) else 1
    words, trivial = max(rules, key=lambda rule: np.nan_to_num(sign * rule[1][0], nan=-np.inf))
    if metric not in metrics:
        estimate = scorer.estimates(scorer.statistics(outputs, decided, [metric]))[metric]
        added = {
            metric: {
                "value": estimate["value"],
                "low": estimate["low"],
                "high": estimate["high"],
                "baseline": float(trivial[0]),
            }
        }
        if times is not None:
            added = widened_for_periods(added, scorer, outputs, decided, times)
        metrics = metrics | added
    correction = metrics[metric]["value"] - own[0]
    with np.errstate(invalid="ignore"):
        gain = scorer.bootstrap.estimate(Statistic(sign * (own + correction - trivial), -np.inf))
    found: dict[str, Any] = {"metrics": metrics}
    if gain:
        found["gain"] = {"metric": metric, **gain, "rule": words, "rule_score": float(trivial[0])}
    if decision := scorer.task.decision_rule():
        found["decision"] = decision
        if metric == COST:
            decision[COST] = metrics[COST] | {"baseline": float(trivial[0])}
    return found


def _values(scorer: Scorer, rule: _Rule, metric: str) -> Floats:
    """Return the metric on the data and on each resample."""
    found = scorer.statistics(rule.outputs, rule.decided, [metric]).get(metric)
    return found.values if found else np.full(1, np.nan)


def _trivial_rules(scorer: Scorer, baseline: Floats, metric: str, rule: str) -> Iterator[_Rule]:
    y, names = scorer.y, scorer.task.class_names
    if rule != "constant":
        yield _Rule("repeating the present value", baseline)
    elif not names or metric not in scorer.task.decision_metrics:
        yield _Rule(scorer.task.constant_words, baseline)
    else:
        commonest = np.argsort(-np.bincount(y, minlength=len(names))[: len(names)], kind="stable")
        for k in commonest[: None if metric == COST else _MOST_CLASSES].tolist():
            yield _Rule(f"always answering {shorten(names[k])!r}", baseline, np.full(len(y), k))
