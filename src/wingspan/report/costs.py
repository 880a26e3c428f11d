"""Each candidate's score against its size and its latency, where `fit` was given limits."""

import numpy as np

from wingspan.model.wording import METRIC_NAMES, Scores
from wingspan.report.charts import BLUE, GREY, ORANGE, Chart, Marks, Span, padded
from wingspan.units import in_bytes, in_seconds

_AXES = {
    "size": ("Size of the saved model", in_bytes),
    "latency": ("Time for one answer, on one core", in_seconds),
}


def cost_charts(summary: Scores) -> list[Chart]:
    limits = summary.get("limits")
    if not limits or not limits["candidates"] or limits["score"] is None:
        return []
    every, charts = [limits, *limits["candidates"]], []
    scores = np.array([each["score"] for each in every])
    is_over = np.array(
        [any(each[key] > (limits[f"max_{key}"] or np.inf) for key in _AXES) for each in every]
    )
    is_candidate = np.arange(len(every)) > 0
    groups = [
        (is_candidate & is_over, GREY, "Over a limit"),
        (is_candidate & ~is_over, BLUE, "Within the limits"),
        (~is_candidate, ORANGE, "The chosen model"),
    ]
    for key, (label, write) in _AXES.items():
        costs, limit = np.log10([each[key] for each in every]), limits[f"max_{key}"]
        marks = [
            Marks(costs[rows], scores[rows], "spots", *looks)
            for rows, *looks in groups
            if rows.any()
        ]
        note, span = f"The chosen model takes {write(limits[key])}.", padded(scores)
        if limit:
            marks.append(Marks(np.log10([limit, limit]), span, "guide", GREY))
            note += f" The dashed line is the limit, {write(limit)}."
        across = padded(np.concatenate([np.asarray(each.x) for each in marks]))
        name = METRIC_NAMES[summary["metric"]]
        title, ticks = f"Score by {key}", [(x, write(10**x)) for x in _ticks(across)]
        charts.append(Chart(title, note, label, name, marks, (across, span), x_ticks=ticks))
    return charts


def _ticks(span: Span) -> list[float]:
    """Return the logarithms of as many round numbers as there is room for."""
    decades = 10.0 ** np.arange(np.floor(span[0]), np.ceil(span[1]) + 1)
    for steps in ([1, 1.5, 2, 3, 4, 5, 7], [1, 2, 5], [1, 3], [1]):
        ticks = [x for x in np.log10(np.outer(decades, steps)).ravel() if span[0] <= x <= span[1]]
        if len(ticks) <= 6:
            break
    return ticks if len(ticks) > 1 else list(np.linspace(*span, 5)[1:-1])
