"""Scores in plain words, for the report and the notebook."""

from collections.abc import Mapping
from typing import Any, Literal

from wingspan.evaluation.findings import is_doubtful
from wingspan.tasks import TASKS, is_loss

Scores = Mapping[str, Any]  # A model's summary, or what `evaluate` returns.
Standing = Literal["doubtful", "better", "unproven", "worse"]

METRIC_NAMES = {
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
}
_SHARES = ("accuracy", "balanced_accuracy", "precision", "recall")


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


def baseline_words(scores: Scores) -> str:
    is_forecast = scores.get("baseline_rule") == "same as now"
    return "repeating the present value" if is_forecast else "giving the same answer every time"


def standing(scores: Scores, metric: str) -> Standing:
    """How the model compares with the baseline."""
    if is_doubtful(scores["findings"]):
        return "doubtful"
    if "doubtful" in scores and "leaderboard" in scores:  # `fit` has made a paired comparison.
        return "unproven" if any(f["code"] == "no-signal" for f in scores["findings"]) else "better"
    if scores["rows"] < 2:  # Its intervals have no width.
        return "unproven"
    sides = set()
    for name in {metric, *(task.default_metric for task in TASKS.values())} & scores[
        "metrics"
    ].keys():
        found = scores["metrics"][name]
        side = (found["low"] > found["baseline"]) - (found["high"] < found["baseline"])
        sides.add(-side if is_loss(name) else side)
    return "better" if 1 in sides else "worse" if -1 in sides else "unproven"


def verdict(scores: Scores, metric: str) -> str:
    return {
        "doubtful": "Do not rely on these scores yet: the inputs seem to give the answer away.",
        "better": f"The model does better than {baseline_words(scores)}.",
        "unproven": f"The model is not shown to do better than {baseline_words(scores)}.",
        "worse": f"The model does worse than {baseline_words(scores)}.",
    }[standing(scores, metric)]
