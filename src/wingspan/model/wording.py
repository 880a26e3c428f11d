"""Scores in plain words, for the terminal, the report and the notebook."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from wingspan.errors import counted, listing, shorten
from wingspan.evaluation.findings import is_doubtful
from wingspan.evaluation.segments import worst_segments
from wingspan.tasks import is_loss
from wingspan.units import in_bytes, in_seconds

Scores = Mapping[str, Any]  # A model's summary, or what `evaluate` returns.
Standing = Literal["doubtful", "better", "qualified", "unproven", "worse"]

SAME_AS_NOW, SEASONAL_NAIVE = "same as now", "seasonal naive"
RULE_WORDS = {
    SAME_AS_NOW: "repeating the present value",
    SEASONAL_NAIVE: "repeating the last season",
}


class _MetricNames(dict[str, str]):
    def __missing__(self, metric: str) -> str:
        name, _, level = metric.partition(":")
        return f"{self[name]} at {level}" if level else name.replace("_", " ").capitalize()


METRIC_NAMES = _MetricNames(
    {
        "accuracy": "Accuracy",
        "balanced_accuracy": "Balanced accuracy",
        "precision": "Precision",
        "recall": "Recall",
        "f1": "F1",
        "roc_auc": "ROC AUC",
        "log_loss": "Log loss",
        "rmse": "RMSE",
        "mae": "MAE",
        "r2": "R²",
        "rmsle": "RMSLE",
        "mape": "MAPE",
        "mase": "MASE",
        "wape": "WAPE",
        "pinball": "Pinball loss",
        "mcc": "MCC",
        "brier": "Brier score",
        "cost": "Expected cost a row",
        "micro_f1": "Micro F1",
        "macro_f1": "Macro F1",
    }
)
_SHARES = ("accuracy", "balanced_accuracy", "precision", "recall")
# With one of these findings, a good score may not be the one that new data will give.
_QUALIFYING = ("groups", "time", "train-test-overlap", "test-disagrees", "drift")


def figure(value: float) -> str:
    """Write a number with four significant digits.

    >>> [figure(value) for value in (0.5, 12.345, 999.99, 45678.9, 3e-9, 2e18, 0)]
    ['0.5000', '12.35', '1,000', '45,679', '3e-09', '2e+18', '0']
    """
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value:.3g}"
    return f"{value:,.0f}" if abs(value) >= 999.95 else f"{value:#.4g}"


def percent(share: float) -> str:
    """Write a share as a percentage, which is never rounded to 0% or to 100%.

    >>> [percent(share) for share in (0, 1e-6, 0.8034, 0.99999, 1)]
    ['0%', '<0.1%', '80.3%', '>99.9%', '100%']
    """
    if share < 1e-12 or share > 1 - 1e-12:
        return f"{abs(share):.0%}"
    return "<0.1%" if share < 0.0005 else ">99.9%" if share >= 0.9995 else f"{share:.1%}"


def score(value: float, metric: str) -> str:
    return percent(value) if metric in _SHARES else figure(value)


def close_call_words(summary: Scores) -> str:
    """Say why an ensemble was kept although a single candidate scored better, if one did."""
    (first, *others), sign = summary["leaderboard"], 1 if is_loss(summary["metric"]) else -1
    rivals = [each for each in others if not each.get("dropped")]
    if len(summary.get("members", ())) < 2 or not rivals:
        return ""
    if rivals[0]["folds"] != first["folds"] or sign * rivals[0]["score"] >= sign * first["score"]:
        return ""
    return f"The ensemble is kept, since the lead of {rivals[0]['model']} is within noise."


def limits_words(limits: Scores) -> str:
    """Say what a model that was fitted under limits was measured to take."""
    size, latency = in_bytes(limits["size"]), in_seconds(limits["latency"])
    return f"The saved model takes {size}, and answers in {latency} on one core."


def baseline_words(scores: Scores) -> str:
    return RULE_WORDS.get(scores.get("baseline_rule", ""), "giving the same answer every time")


def rule_key(rule: str) -> str:
    """Return the key under which a forecast's scores hold those of a naive rule."""
    return rule.replace(" ", "_")


def metric_words(metric: str) -> str:
    """Name a metric in the middle of a sentence.

    >>> [metric_words(name) for name in ("log_loss", "rmse", "f1", "cost")]
    ['log loss', 'RMSE', 'F1', 'expected cost a row']
    """
    name = METRIC_NAMES[metric]
    is_word = name[1:2].islower() and not name.startswith(("Brier", "Hamming", "Poisson"))
    return name[0].lower() + name[1:] if is_word else name


def new_data_words(split: Scores) -> str:
    """Say what kind of new data a split stands for."""
    columns = split.get("columns") or [""]
    return {
        "group": f"new values of {shorten(columns[0])!r}" if columns[0] else "new recordings",
        "time": f"later dates in {shorten(columns[-1])!r}",
        "order": "later rows",
    }.get(split.get("by", "random"), "rows like these")


def leading(scores: Scores) -> Scores:
    """Return the scores that the verdict rests on, which are those on test data if it was given."""
    lead: Scores = scores.get("test", scores)
    return lead


def gain(scores: Scores) -> Scores:
    """Return the gain over the best trivial rule. An old model has only its baseline."""
    if "gain" in scores:
        return dict(scores["gain"])
    metric = scores.get("metric") or next(m for m in reversed(scores["metrics"]) if is_loss(m))
    found, sign = scores["metrics"][metric], -1 if is_loss(metric) else 1
    low, value, high = sorted(
        sign * (found[k] - found["baseline"]) for k in ("low", "value", "high")
    )
    rule = {"rule": baseline_words(scores), "rule_score": found["baseline"]}
    return {"metric": metric, "value": value, "low": low, "high": high, **rule}


def standing(scores: Scores) -> Standing:
    """Say how the model compares with the best trivial rule, and whether that can be relied on."""
    lead = leading(scores)
    found, codes = gain(lead), {f["code"] for f in [*scores["findings"], *lead["findings"]]}
    if is_doubtful(scores["findings"]):
        return "doubtful"
    if lead["rows"] < 2:  # Its intervals have no width.
        return "unproven"
    if found["high"] < 0:
        return "worse"
    if found["low"] <= 0 or any(f["code"] == "no-signal" for f in lead["findings"]):
        return "unproven"
    return "qualified" if codes.intersection(_QUALIFYING) else "better"


def verdict(scores: Scores) -> str:
    rule = gain(leading(scores))["rule"]
    if rule == RULE_WORDS[SAME_AS_NOW] and standing(scores) == "unproven":
        return f'Nothing beats "{SAME_AS_NOW}": the model is not shown to do better than {rule}.'
    return {
        "doubtful": "Do not rely on these scores yet: the inputs seem to give the answer away.",
        "better": f"The model does better than {rule}.",
        "qualified": f"The model does better than {rule}, but read the warnings first.",
        "unproven": f"The model is not shown to do better than {rule}.",
        "worse": f"The model does worse than {rule}.",
    }[standing(scores)]


def account(scores: Scores, noun: str = "row") -> list[str]:
    """Return the sentences that back the verdict, with the score that it rests on first."""
    lead, split = leading(scores), scores.get("split", {})
    is_test = lead is not scores or not split
    held_out = f"For {new_data_words(split).replace('rows', f'{noun}s')}"
    where = f"On {counted(lead['rows'], f'test {noun}')}" if is_test else held_out
    sentences = [_score_words(where, lead), _gain_words(lead), *_decision_words(lead)]
    if lead is not scores:
        sentences.append(
            _score_words(f"In validation, {held_out[0].lower()}{held_out[1:]}", scores)
        )
    if "random_score" in scores:
        metric = scores["metric"]
        sentences.append(
            f"For {noun}s like these, a random split gives {metric_words(metric)} "
            f"{score(scores['random_score'], metric)}; --split random fits a model for that use."
        )
    return sentences


def event_words(events: Scores) -> str:
    """Sum up how the smoothed stream does on whole events."""
    return (
        f"Its smoothed stream finds {events['found']:,} of {counted(events['events'], 'event')} in "
        f"{counted(events['segments'], 'segment')}, with "
        f"{counted(events['false_alarms'], 'false alarm')}."
    )


def event_figures(events: Scores) -> list[tuple[str, str]]:
    figures = [(name, f"{events[name]:,}") for name in ("events", "found", "missed", "segments")]
    figures.append(("false alarms", f"{events['false_alarms']:,}"))
    if (rate := events["false_alarms_per_hour"]) is not None:
        figures.append(("false alarms an hour", f"{rate:,.1f}" if rate >= 1 else f"{rate:.2g}"))
    if (delay := events["delay"]) is not None:
        is_timed = events["delay_unit"] == "seconds"
        figures.append(("median delay", f"{delay:,.2f} s" if is_timed else f"{delay:,.0f} samples"))
    return figures


def importance_words(scores: Scores) -> str:
    """Name the inputs that the model relies on most, if that was measured."""
    names = [name for name, share in scores.get("importance", {}).items() if share >= 0.1]
    return f"The model relies most on {listing(names[:5])}." if names else ""


def worst_words(segments: Sequence[Scores], scores: Scores) -> str:
    """Point to the segments that the model serves worst."""
    metric, parts = scores["metric"], []
    for each in worst_segments(segments, scores):
        value = score(each["metrics"][metric]["value"], metric)
        parts.append(f"{shorten(each['column'])!r} is {shorten(each['value'])} ({value})")
    whole = f"{metric_words(metric)} of {score(scores['metrics'][metric]['value'], metric)}"
    if not parts:
        return f"No segment is clearly worse than the overall {whole}."
    return f"Against an overall {whole}, the model does worst where {'; where '.join(parts)}."


def _score_words(where: str, scores: Scores) -> str:
    metric = gain(scores)["metric"]
    found = scores["metrics"][metric]
    value, low, high = (score(found[key], metric) for key in ("value", "low", "high"))
    return f"{where}, its {metric_words(metric)} is {value} (95% interval {low} to {high})."


def _gain_words(scores: Scores) -> str:
    found = gain(scores)
    metric, size = found["metric"], abs(found["value"])
    amount = f"{100 * size:.1f} points" if metric in _SHARES else figure(size)
    if is_loss(metric) and found["rule_score"] > 0:
        amount = f"{size / found['rule_score']:.0%}"
    side = "better" if found["value"] >= 0 else "worse"
    doubt = ", which may be chance" if found["low"] <= 0 < found["value"] else ""
    return (
        f"That is {amount} {side} than the {score(found['rule_score'], metric)} of the best "
        f"trivial rule{doubt}."
    )


def _decision_words(scores: Scores) -> list[str]:
    decision = scores.get("decision", {})
    if decision.get("threshold") is None:
        return []
    return [
        f"It answers {shorten(decision['positive'])!r} where the probability of that is above "
        f"the threshold of {decision['threshold']:.3g}."
    ]
