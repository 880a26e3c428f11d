"""Stretches of recordings that have an answer for each sample: the worst, and a typical one."""

from dataclasses import dataclass

import numpy as np

from wingspan.arrays import Index
from wingspan.data.series.rate_change import SLOWEST
from wingspan.errors import shorten
from wingspan.evaluation.dependence import dense
from wingspan.model.wording import percent
from wingspan.report.charts import BLUE, COLOURS, GREY, ORANGE, Chart, Marks
from wingspan.report.evidence import Evidence

Run = tuple[int, int, int]  # Its start, its length and its class.

_CLASS_SAMPLES, _VALUE_SAMPLES = 2000, 150  # In a stretch.


@dataclass(frozen=True)
class DrawnStretch:
    title: str
    note: str
    length: int
    traces: list[str]
    true: list[Run]
    said: list[Run]
    wrong: list[Run]


def class_timelines(evidence: Evidence) -> tuple[list[DrawnStretch], dict[int, str]]:
    """Also the colour of each class in them."""
    stretches, is_wrong = [], evidence.y != evidence.answers
    chosen = _choose(evidence, is_wrong, _CLASS_SAMPLES)
    for title, rows in chosen.items():
        times = evidence.timeline.last[evidence.places[rows]]
        start, stop = int(times[0]), int(times[-1]) + 1
        wrong = [run for run in _runs(times - start, is_wrong[rows]) if run[2]]
        stretches.append(
            DrawnStretch(
                title,
                f"{_where(evidence, rows)} Wrong for {percent(is_wrong[rows].mean())} of them.",
                stop - start,
                traces(evidence.timeline.frames[start:stop]),
                _runs(times - start, evidence.y[rows]),
                _runs(times - start, evidence.answers[rows]),
                wrong,
            )
        )
    shown = np.concatenate([*chosen.values()])
    counts = np.bincount(np.append(evidence.y[shown], evidence.answers[shown]))
    commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
    return stretches, {k: COLOURS[i] if i < len(COLOURS) else GREY for i, k in enumerate(commonest)}


def value_timelines(evidence: Evidence) -> list[Chart]:
    charts = []
    for title, rows in _choose(evidence, evidence.misses, _VALUE_SAMPLES).items():
        times = evidence.timeline.last[evidence.places[rows]]
        errors = np.mean((evidence.predicted[rows] - evidence.y[rows]) ** 2, axis=0)
        k = int(np.argmax(errors / np.maximum(evidence.y.var(axis=0), 1e-300)))
        marks = [
            Marks(times - times[0], values[rows, k], "line", colour, name)
            for values, colour, name in [
                (evidence.y, BLUE, "True"),
                (evidence.predicted, ORANGE, "Predicted"),
            ]
        ]
        name = evidence.model.content.task.columns[k]
        charts.append(Chart(title, _where(evidence, rows), "Sample", name, marks, whole_x=True))
    return charts


def traces(frames: np.ndarray) -> list[str]:
    """The first three channels as the points of SVG lines, each scaled into a box of 1000 x 100."""
    values = frames[:: -(-len(frames) // 500), :3].astype(np.float64)
    heights = 95 - 90 * (values - values.min(axis=0)) / np.maximum(np.ptp(values, axis=0), 1e-300)
    across = np.linspace(0, 1000, len(values)).tolist()
    return [
        " ".join(f"{x:.0f},{y:.0f}" for x, y in zip(across, channel, strict=True))
        for channel in heights.T.tolist()
    ]


def _choose(evidence: Evidence, misses: np.ndarray, length: int) -> dict[str, Index]:
    """The examples of each stretch, in the order of time."""
    times = evidence.timeline.last[evidence.places]
    segment = np.searchsorted(evidence.timeline.starts, times, side="right")
    since = times - np.maximum(evidence.timeline.starts[segment - 1], times.min())
    pieces = dense(segment * (times.max() + 1) + since // length)
    sizes, sums = np.bincount(pieces), np.bincount(pieces, misses)
    chosen = {"The worst stretch": sums.argmax()}
    full = np.flatnonzero((sizes >= sizes.max() / 2) & (np.arange(len(sizes)) != sums.argmax()))
    if len(full):
        chosen["A typical stretch"] = full[np.argsort(sums[full] / sizes[full])[len(full) // 2]]
    members = {title: np.flatnonzero(pieces == piece) for title, piece in chosen.items()}
    return {title: rows[np.argsort(times[rows])] for title, rows in members.items()}


def _where(evidence: Evidence, rows: Index) -> str:
    ends = evidence.table.take(evidence.places[rows[[0, -1]]])
    file = f" of {shorten(ends.texts('file')[0])}" if ends.joined else ""
    return f"{len(rows):,} labelled samples, rows {ends.rows[0]:,} to {ends.rows[1]:,}{file}."


def _runs(times: Index, codes: np.ndarray) -> list[Run]:
    """Samples without a label leave a gap."""
    codes = codes.astype(np.intp)
    # At another rate than the model's, samples share frames or skip a few.
    starts = np.flatnonzero(np.append(True, (np.diff(codes) != 0) | (np.diff(times) > SLOWEST)))
    lengths = times[np.append(starts[1:], len(times)) - 1] + 1 - times[starts]
    return list(zip(times[starts].tolist(), lengths.tolist(), codes[starts].tolist(), strict=True))
