"""The finding `test-disagrees`: a score on test data that validation did not foresee."""

import math
from collections.abc import Sequence

from wingspan.evaluation.findings import Finding, finding
from wingspan.model.wording import Scores, gain, metric_words, score
from wingspan.tasks import is_loss

DISAGREES = "test-disagrees"

_LEAST_ROWS = 20  # With fewer, a test score's own interval is too rough to compare.
_LEAST_SHARE = 0.1  # The errors must differ by this share too, however sure the difference is.
_LEAST_OF_GAIN = 0.01  # And by this share of the gain over the baseline, where errors are tiny.
_MARGINS = 1.25  # A difference of this many joint 95% margins is chance one time in 70.


def disagreement(summary: Scores, test: Scores, findings: Sequence[Finding]) -> list[Finding]:
    """Compare a test score with the model's own. `findings` are those of the test data."""
    metric = gain(test)["metric"]
    if test["rows"] < _LEAST_ROWS or metric not in summary["metrics"]:
        return []
    own, new = summary["metrics"][metric], test["metrics"][metric]
    rise = new["value"] - own["value"]
    own_end, new_end = ("high", "low") if rise > 0 else ("low", "high")
    margin = math.hypot(own[own_end] - own["value"], new[new_end] - new["value"])
    error = own["value"] if is_loss(metric) else 1 - own["value"]
    room = abs(summary["baseline"] - summary["score"]) if metric == summary["metric"] else 0
    if abs(rise) <= max(_MARGINS * margin, _LEAST_SHARE * error, _LEAST_OF_GAIN * room, 1e-9):
        return []
    is_worse = (rise > 0) == is_loss(metric)
    message = (
        f"The {metric_words(metric)} is {score(new['value'], metric)} on the test data, against "
        f"{score(own['value'], metric)} in validation, and chance does not explain that. "
    )
    return [finding(DISAGREES, [], message + _advice(summary, is_worse, findings))]


def _advice(summary: Scores, is_worse: bool, findings: Sequence[Finding]) -> str:
    if any(each["code"] == "drift" for each in findings):
        return "The likely cause is the drift in its inputs."
    if not is_worse:
        return "The test data may be easier than new data will be, or related to the training data."
    if summary["split"].get("by", "random") == "random":
        return (
            "If the test data is later or from other groups, trust its score, and fit with --time "
            "or --group. `wingspan check` shows which inputs differ."
        )
    return (
        "If new data will be like the test data, trust its score, and fit on more such data. "
        "`wingspan check` shows which inputs differ."
    )
