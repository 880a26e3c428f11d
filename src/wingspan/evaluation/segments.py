"""Scores for each segment of the rows, such as each region or each range of age."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import numpy as np

from wingspan.arrays import Floats, Index
from wingspan.data.table.cells import Table
from wingspan.data.table.column import canonical
from wingspan.data.table.dates import DAY
from wingspan.data.table.notation import Notation
from wingspan.evaluation import structure, variables
from wingspan.evaluation.metrics import Scorer
from wingspan.tasks import is_loss

_MOST_LEVELS = 100  # The rarer ones make one segment together.
_MOST_NUMBERS = 12  # A column with more values than this is cut into ranges.
_RANGES = 4
_LEAST_ROWS = 10  # A smaller segment is never pointed to as worse than the whole.


def segments_of(table: Table, name: str, notation: Notation) -> tuple[Index, list[str]]:
    """Return each row's segment under one column, and the names of the segments."""
    column = variables.read(table, name, notation)
    known = column.values[~np.isnan(column.values)]
    is_measure = column.type != "category" and not structure.is_named(column)
    if is_measure and len(np.unique(known)) > _MOST_NUMBERS:
        return _ranges(column.values, known, column.type == "date")
    index, texts = table.levels(name)
    names, level = np.unique([canonical(text) or "(blank)" for text in texts], return_inverse=True)
    index = level[index]
    order = np.argsort(-np.bincount(index), kind="stable")
    if is_measure and len(order) <= _MOST_LEVELS:
        order = np.argsort(column.values[np.unique(index, return_index=True)[1]], kind="stable")
    segment = np.minimum(np.argsort(order), _MOST_LEVELS)[index]
    return segment, [*names[order[:_MOST_LEVELS]].tolist(), "(all others)"]


def _ranges(values: Floats, known: Floats, are_dates: bool) -> tuple[Index, list[str]]:
    cuts = np.unique(np.quantile(known, np.arange(1, _RANGES) / _RANGES, method="lower"))
    if are_dates:
        layout = "%Y-%m-%d" if np.ptp(known) > 8 * DAY else "%Y-%m-%d %H:%M:%S"
        epoch = datetime(1970, 1, 1, tzinfo=UTC)
        texts = [(epoch + np.timedelta64(int(cut), "s").item()).strftime(layout) for cut in cuts]
    else:
        texts = [f"{cut:.10g}" for cut in cuts]
    names = [f"over {low}, up to {high}" for low, high in pairwise(texts)]
    segment = np.where(np.isnan(values), len(cuts) + 1, np.searchsorted(cuts, values))
    return segment, [f"up to {texts[0]}", *names, f"over {texts[-1]}", "(blank)"]


def segment_scores(
    column: str,
    segments: tuple[Index, Sequence[str]],
    scorer: Scorer,
    outputs: Floats,
    decided: Index | None,
    baseline: Floats | None,
    scores: Mapping[str, Any],
) -> list[dict[str, Any]]:
    """Score each segment. `scores` holds the `metric` and the `metrics` of all rows together.

    Without a `baseline` to set beside them, only that one metric is computed.
    """
    (segment, names), metric, found = segments, scores["metric"], []
    whole = scores["metrics"][metric]["value"]
    for k in np.unique(segment).tolist():
        rows = np.flatnonzero(segment == k)
        if not scorer.bootstrap.weights[rows].any():
            continue
        own = scorer.of_rows(rows)
        answers = outputs[rows], None if decided is None else decided[rows]
        estimates = own.estimates(own.statistics(*answers, [metric] if baseline is None else ()))
        metrics = estimates if baseline is None else own.beside(estimates, baseline[rows])
        entry = {"column": column, "value": names[k], "rows": len(rows), "metrics": metrics}
        is_worse = len(rows) >= _LEAST_ROWS and _shortfall(entry, metric, whole) > 0
        found.append(entry | {"is_worse": is_worse})
    return found


def worst_segments(
    segments: Sequence[Mapping[str, Any]], scores: Mapping[str, Any], most: int = 3
) -> list[Mapping[str, Any]]:
    """Return the segments whose scores are most surely worse than that of all rows."""
    metric = scores["metric"]
    whole, worse = scores["metrics"][metric]["value"], (s for s in segments if s["is_worse"])
    return sorted(worse, key=lambda each: -_shortfall(each, metric, whole))[:most]


def _shortfall(segment: Mapping[str, Any], metric: str, whole: float) -> float:
    """Return how far the better end of a segment's interval falls short of the whole's score."""
    if (own := segment["metrics"].get(metric)) is None:
        return 0
    return float(own["low"] - whole if is_loss(metric) else whole - own["high"])
