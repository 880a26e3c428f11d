"""The errors of a regression."""

from typing import NamedTuple

import numpy as np

from wingspan.evaluation.importance import sample
from wingspan.report.charts import GREY, Chart, Marks, padded
from wingspan.report.evidence import Evidence

_MOST_DOTS = 1000
_MOST_CHARTED = 3  # Targets.


class TargetScore(NamedTuple):
    name: str
    rmse: float
    mae: float
    r2: float | None
    bias: float
    margin: float  # Of the 90% prediction interval,
    covered: float  # and the share of true values that it held.


def target_scores(evidence: Evidence) -> list[TargetScore]:
    task, mass, scores = evidence.task, evidence.mass, []
    decoded = task.decode(evidence.predicted)
    values, lows, highs = (
        np.reshape(np.asarray(each), evidence.y.shape).T
        for each in (decoded.value, decoded.low, decoded.high)
    )
    for name, y, predicted, low, high in zip(
        task.columns, evidence.y.T, values, lows, highs, strict=True
    ):
        error = predicted - y
        squared, absolute, bias, margin, covered = (
            float(np.average(each, weights=mass))
            for each in (error**2, np.abs(error), error, (high - low) / 2, (low <= y) & (y <= high))
        )
        variance = float(np.average((y - np.average(y, weights=mass)) ** 2, weights=mass))
        r2 = 1 - squared / variance if np.ptp(y) and variance else None
        scores.append(TargetScore(name, squared**0.5, absolute, r2, bias, margin, covered))
    return scores


def residual_charts(evidence: Evidence) -> list[Chart]:
    rows, charts = sample(len(evidence.y), _MOST_DOTS), []
    dot = f"Each dot is one {evidence.noun}"
    dot += f", of {len(rows):,} drawn at random." if len(rows) < len(evidence.y) else "."
    for k, name in enumerate(evidence.model.content.task.columns[:_MOST_CHARTED]):
        y, predicted = evidence.y[rows, k], evidence.predicted[rows, k]
        both, across = padded(np.append(y, predicted)), padded(predicted)
        of = f": {name}" if evidence.y.shape[1] > 1 else ""
        charts += [
            Chart(
                f"True against predicted{of}",
                f"{dot} Perfect answers would lie on the dashed line.",
                f"Predicted {name}",
                f"True {name}",
                [Marks(predicted, y, "dots"), Marks(both, both, "guide", GREY)],
                (both, both),
            ),
            Chart(
                f"Residuals{of}",
                "An even band around zero is best. A curve is a pattern that the model has "
                "missed, and a funnel means that some predictions are surer than others.",
                f"Predicted {name}",
                "True minus predicted",
                [Marks(predicted, y - predicted, "dots"), Marks(across, [0, 0], "guide", GREY)],
                (across, padded(np.append(y - predicted, 0))),
            ),
        ]
    return charts
