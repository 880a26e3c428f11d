"""Which inputs matter: how far the loss rises when one is taken from other examples."""

import heapq
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from wingspan.arrays import Batch, Floats, Index, Labels
from wingspan.data.schema import Schema
from wingspan.data.series.temporal import TemporalSchema
from wingspan.data.series.timeline import Timeline
from wingspan.evaluation.dependence import dense
from wingspan.tasks import Task

_BLOCKS = 40  # More inputs than this are first shuffled in blocks.
_HALVINGS = 120  # Predictions that are planned for taking the blocks apart.
_FEWEST = 5  # This many inputs are measured, even if that runs past the time.
_MOST_CELLS = 2_000_000  # The most inputs or outputs of one prediction.


@dataclass(frozen=True)
class Probe:
    """A predictor, and rows of a table or of sensor recordings that it did not learn from."""

    predict: Callable[[Batch], Floats]
    x: Batch
    y: Labels
    weights: Floats | None
    seconds: float  # The time that all of its predictions may take.


class Effect(NamedTuple):
    name: str
    rise: float  # The rise in the log loss or the RMSE.
    is_clear: bool  # Whether that rise is beyond noise.


@dataclass(frozen=True)
class Importance:
    effects: list[Effect]  # The largest first.
    inputs: int
    examples: int
    loss: float  # The loss with nothing shuffled.


@dataclass(frozen=True)
class _Shuffling:
    x: Any
    rows: Index  # Each example's place in the probe.
    units: Index  # Examples of one unit are not independent.
    donors: Index  # For each row or frame, the one whose value it gets.

    def shuffled(self, features: Index) -> Any:
        values = (self.x.frames if isinstance(self.x, Timeline) else self.x).copy()
        values[:, features] = values[:, features][self.donors]
        return replace(self.x, frames=values) if isinstance(self.x, Timeline) else values


def importance(probe: Probe, schema: Schema, task: Task, by_loss: bool = True) -> Importance | None:
    """Measure permutation importance, or return None if the probe's time does not allow it.

    Without `by_loss`, an effect is the mean squared change in the outputs. That says what the model
    relies on, rightly or not, and needs neither held-out rows nor many of them.
    """
    draw: Callable[[int], _Shuffling]
    if isinstance(schema, TemporalSchema):
        assert isinstance(probe.x, Timeline)
        least, most = 4, 200
        draw = partial(_stretches, probe.x, _pieces(probe.x, schema.window), schema.window)
    else:
        least, most, draw = 32, 4000 if by_loss else 500, partial(_rows, np.asarray(probe.x))
    columns = schema.input_columns
    owners = schema.owners
    end, pilot = time.monotonic() + probe.seconds, draw(least)
    seconds, outputs = pace(probe, pilot.x)
    runs = 1 + min(len(columns), _BLOCKS) + (_HALVINGS if len(columns) > _BLOCKS else 0)
    affordable = least * (end - time.monotonic()) / (runs * seconds)
    if affordable < least / 3:
        return None
    most = min(most, max(least, _MOST_CELLS // max(outputs, len(owners))))
    batch = draw(int(np.clip(affordable, least, most)))
    if batch.units.max() < 1:
        return None
    base, effect = (_measure if by_loss else _measure_change)(probe, task, batch)

    def measured(start: int, stop: int) -> tuple[float, int, int, bool]:
        rise, is_clear = effect(np.flatnonzero((start <= owners) & (owners < stop)))
        return -rise, start, stop, is_clear

    # The block that matters most is halved, until it is one input.
    blocks = np.array_split(np.arange(len(columns)), min(len(columns), _BLOCKS))
    waiting = sorted(measured(int(block[0]), int(block[-1]) + 1) for block in blocks)
    effects: list[Effect] = []
    while waiting and len(effects) < _BLOCKS:
        fall, start, stop, is_clear = heapq.heappop(waiting)
        if stop - start == 1:
            effects.append(Effect(columns[start].name, -fall, is_clear))
        elif len(effects) >= _FEWEST and time.monotonic() > end:
            break
        else:
            for half in [(start, (start + stop) // 2), ((start + stop) // 2, stop)]:
                heapq.heappush(waiting, measured(*half))
    effects.sort(key=lambda effect: -effect.rise)
    return Importance(effects, len(columns), len(np.unique(batch.rows)), base)


def _is_scaled(task: Task) -> bool:
    return len(task.columns) > 1 and task.loss_metric == "rmse"


def spreads(task: Task, y: Labels) -> Floats:
    """Return what to divide errors by, so that a target's unit does not decide how it counts."""
    return task.scale(y) if _is_scaled(task) else np.ones(1)


def sample(size: int, most: int) -> Index:
    """Draw up to `most` of `size` places, in a random order that is the same every time."""
    return np.random.default_rng(0).choice(size, min(size, most), replace=False).astype(np.intp)


def pace(probe: Probe, x: Batch) -> tuple[float, int]:
    """Return the seconds that predicting `x` takes, and the number of outputs."""
    times = []
    for _ in range(2):  # The first may be slowed by setting things up.
        start = time.perf_counter()
        outputs = probe.predict(x).shape[1]
        times.append(time.perf_counter() - start)
        if times[0] > probe.seconds / 2:
            break
    return max(min(times), 1e-6), outputs


def _measure(
    probe: Probe, task: Task, batch: _Shuffling
) -> tuple[float, Callable[[Index], tuple[float, bool]]]:
    """Return the loss, and a function that gives its rise for some features."""
    y, units = probe.y[batch.rows], batch.units
    mass = np.ones(len(y)) if probe.weights is None else probe.weights[batch.rows]
    mass = mass / (mass.sum() or 1)
    scale, power, is_scaled = spreads(task, probe.y), task.loss_power, _is_scaled(task)
    count = int(units.max()) + 1

    def losses(x: Batch) -> Floats:
        return task.row_losses(y / scale if is_scaled else y, probe.predict(x) / scale)

    before = losses(batch.x)
    base = float(mass @ before)

    def effect(features: Index) -> tuple[float, bool]:
        rises = losses(batch.shuffled(features)) - before
        mean = float(mass @ rises)
        variance = np.sum(np.bincount(units, mass * (rises - mean)) ** 2) * count / (count - 1)
        is_clear = mean > stdtrit(count - 1, 0.975) * variance**0.5 + 1e-9 * base
        return max(base + mean, 0) ** power - base**power, bool(is_clear)

    return base**power, effect


def _measure_change(
    probe: Probe, task: Task, batch: _Shuffling
) -> tuple[float, Callable[[Index], tuple[float, bool]]]:
    before, scale = probe.predict(batch.x), task.scale(probe.y)

    def effect(features: Index) -> tuple[float, bool]:
        changes = (probe.predict(batch.shuffled(features)) - before) / scale
        return float(np.mean(changes**2)), True

    return 0, effect


def _rows(x: Floats, count: int) -> _Shuffling:
    """Draw rows to shuffle. Where they are few, each is shuffled several times."""
    rows, rng = sample(len(x), count), np.random.default_rng(0)
    repeats = min(20, count // len(rows))
    donors = np.concatenate([rng.permutation(len(rows)) for _ in range(repeats)])
    units = np.tile(np.arange(len(rows)), repeats)
    return _Shuffling(x[rows[units]], rows[units], units, donors)


def _pieces(x: Timeline, window: int) -> Index:
    """Number the examples that are run together: a recording, or a window's worth of samples."""
    if x.has_clips:
        return np.arange(len(x))
    return dense(np.searchsorted(x.starts, x.last, side="right") + x.last // window)


def _stretches(x: Timeline, pieces: Index, window: int, count: int) -> _Shuffling:
    """Draw pieces with their pasts. A channel comes from other pieces, and so stays smooth."""
    members = [np.flatnonzero(pieces == k) for k in sample(int(pieces.max()) + 1, count)]
    frames, first, last, starts = [], [], [], [0]
    for rows in members:
        begin, stop = x.first[rows].min(), x.last[rows].max() + 1
        segment = x.starts[np.searchsorted(x.starts, begin, side="right") - 1]
        begin = max(segment, begin - window + 1, stop - max(1000, 2 * window))
        frames.append(x.frames[begin:stop])
        first.append(np.maximum(x.first[rows] - begin, 0) + starts[-1])
        last.append(x.last[rows] - begin + starts[-1])
        starts.append(starts[-1] + stop - begin)
    timeline = Timeline(
        np.concatenate(frames), np.array(starts[:-1]), np.concatenate(first), np.concatenate(last)
    )
    units = np.repeat(np.arange(len(members)), list(map(len, members)))
    donors = np.roll(np.arange(starts[-1]), -starts[len(members) // 2])
    return _Shuffling(timeline, np.concatenate(members), units, donors)
