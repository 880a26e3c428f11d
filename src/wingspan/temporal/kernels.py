"""Random dilated convolutions of a recording, pooled as shares of the latest samples.

Two kinds of share are taken: how often a kernel is above a threshold, as in MiniRocket (Dempster,
Schmidt and Webb, 2021), and how often it is the highest or the lowest of eight rivals, as in Hydra
(the same authors, 2023). Each is a sum over time, so a stream only adds what is new.

The kernels of a *group* share a dilation, up to three channels and a span of time to pool over. A
kernel and its span together lie within the window. Every comparison is a steep ramp and not a
step, so that a rounding error in another runtime changes an answer only slightly.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wingspan.arrays import Index
from wingspan.compiling import fast
from wingspan.data.series.timeline import Timeline
from wingspan.streaming import Layer
from wingspan.temporal.ticks import Tick

Singles = NDArray[np.float32]

GROUP = 16  # The kernels in a group.
_TAPS, _CHANNELS, _THRESHOLDS, _RIVALS = 9, 3, 4, 8
_SHARES = GROUP * (_THRESHOLDS + 2)
_STEEPNESS = 200  # A ramp rises over this fraction of a kernel's standard deviation.
_SAMPLES, _BAND, _LEAST_PLACES = 1024, 32, 4
_BLOCK_TICKS = 512
_ZERO, _ONE = np.float32(0), np.float32(1)
# What the groups subtract from each tap, in turn: nothing, the latest tap, or the sample before it.
_VIEWS = ("level", "shape", "level", "shape", "change")


@dataclass(frozen=True, eq=False)
class RandomKernels:
    """A group's tap is a channel at its `lags`, less `subtracts` times that at its `other_lags`."""

    window: int
    stride: int
    n_jobs: int
    centre: Singles  # (channels,)
    channels: Index  # (groups, taps), as are both kinds of lag.
    lags: Index
    other_lags: Index
    subtracts: Singles  # (groups,)
    weights: Singles  # (groups, taps, kernels)
    thresholds: Singles  # (groups, thresholds, kernels)
    spans: Index  # (groups,), in ticks.

    emphases = np.ones((1, _SHARES))

    @classmethod
    def draw(
        cls, x: Timeline, kernels: int, window: int, stride: int, seed: int, n_jobs: int = 1
    ) -> Self:
        """Draw the kernels, and set their scales and thresholds from the examples' frames."""
        rng, count = np.random.default_rng(seed), max(1, kernels // GROUP)
        owned, width = np.flatnonzero(x.owners() >= 0), x.frames.shape[1]
        owned = np.sort(rng.choice(owned, min(len(owned), 16 * _SAMPLES), replace=False))
        sample, ages = np.asarray(x.frames[owned], np.float64), owned - x.start_of(owned)
        centre, spread = sample.mean(axis=0), np.where(np.ptp(sample, 0), sample.std(0), np.inf)
        # Channels are dealt from shuffled packs, so that each is read as often as any other.
        most, room = min(width, _CHANNELS), window - stride
        dealt = np.concatenate([rng.permutation(width) for _ in range(count * most // width + 1)])
        groups = []
        for number, picked in enumerate(dealt[: count * most].reshape(count, most)):
            view, place = _VIEWS[number % len(_VIEWS)], (number + 0.5) / count
            longest = room - (view == "change")
            dilation = int(max(1, longest / (_TAPS - 1)) ** place)
            lags = np.tile(np.minimum(dilation * np.arange(_TAPS), longest), most)
            others = lags + 1 if view == "change" else 0 * lags
            taps, used = rng.normal(size=(_TAPS, GROUP)), min(_TAPS, longest + 1)
            taps -= 0 if view == "level" or used == 1 else taps[:used].mean(axis=0)
            taps[used:] = 0  # The window has no room for them.
            mix = rng.normal(size=(most, 1, GROUP)) / spread[picked, None, None]
            mix[rng.integers(most) + 1 if width < count else most :] = 0
            weights, channels = (mix * taps).reshape(-1, GROUP), np.repeat(picked, _TAPS)
            reach, subtracts = int(max(lags.max(), others.max())), float(view != "level")

            # Where it can be, a sample is taken late enough for the kernel to lie in the segment.
            late = owned[ages >= reach] if np.sum(ages >= reach) >= _LEAST_PLACES else owned
            ends = rng.choice(late, _SAMPLES)
            places = np.maximum(
                ends[:, None] - np.array([[lags], [others]]), x.start_of(ends)[:, None]
            )
            now, then = x.frames[places, channels] - centre[channels]
            values = (now - subtracts * then) @ weights
            unit = values.std(axis=0) / _STEEPNESS
            unit = np.where(unit > 1e-9, unit, np.inf)
            # A label of one sample may rest on the last moment as well as on the whole window.
            span = (window - reach) // stride
            span = span if x.has_clips else max(1, round(span ** min(1, rng.uniform(0.2, 1.3))))
            thresholds = _quantiles(values / unit, len(late), rng)
            groups.append((channels, lags, others, subtracts, weights / unit, thresholds, span))
        parts = [np.array(part) for part in zip(*groups, strict=True)]
        parts = [part.astype(np.float32) if part.dtype.kind == "f" else part for part in parts]
        return cls(window, stride, n_jobs, centre.astype(np.float32), *parts)

    @property
    def layer(self) -> Layer:
        work = self.stride * (self.weights.size + 2 * _SHARES * len(self.spans))
        return Layer("rocket", "conv1d", "cached", "its shares are running sums", 0, work, 0)

    def pooled(self, x: Timeline, ends: Index) -> Singles:
        """Return the shares, as (ends, groups, shares), of the windows up to these frames."""
        out = np.empty((len(ends), len(self.spans), _SHARES), np.float32)
        with ThreadPoolExecutor(self.n_jobs) as pool:
            list(pool.map(partial(self._pool_block, x, ends, out), self._blocks(x, ends)))
        return out

    def add(self, tick: Tick) -> str:
        """Add what a tick's frames give to each share, as (groups, 1, shares)."""
        graph, stride, width, groups = tick.graph, self.stride, len(self.centre), len(self.spans)
        total = stride + int(max(self.lags.max(), self.other_lags.max()))
        centred = graph.op("Sub", tick.frames, self.centre)
        flat = graph.op("Reshape", tick.with_past(centred, (stride, width), total), [-1])
        newest = np.arange(total - stride, total)[:, None]
        now, then = (
            graph.op("Gather", flat, (newest - lags[:, None]) * width + self.channels[:, None])
            for lags in (self.lags, self.other_lags)
        )
        taps = graph.op("Sub", now, graph.op("Mul", then, self.subtracts[:, None, None]))
        values = graph.op("MatMul", taps, self.weights)
        each = graph.op("Reshape", values, [groups, stride, 1, GROUP])
        rivals = graph.op("Reshape", values, [groups, stride, -1, _RIVALS])
        margins = [
            graph.op("Sub", each, self.thresholds[:, None]),
            graph.op("Sub", rivals, graph.op("Sub", graph.op("ReduceMax", rivals, [3]), _ONE)),
            graph.op("Sub", graph.op("Add", graph.op("ReduceMin", rivals, [3]), _ONE), rivals),
        ]
        counts = (graph.op("ReduceSum", graph.op("Clip", m, _ZERO, _ONE), [1]) for m in margins)
        rows = (graph.op("Reshape", count, [groups, 1, -1]) for count in counts)
        return graph.op("Concat", *rows, axis=2)

    def _blocks(self, x: Timeline, ends: Index) -> Iterator[tuple[slice, Index]]:
        """Yield runs of the ends, and how many ticks each adds to those of the end before it."""
        depth, gaps = -(-self.window // self.stride), np.diff(ends, prepend=ends[0])
        starts = x.start_of(ends)
        goes_on = (np.diff(starts, prepend=-1) == 0) & (gaps > 0) & (gaps % self.stride == 0)
        added = np.where(goes_on, np.minimum(gaps // self.stride, depth), depth)
        block = np.cumsum(added) // max(_BLOCK_TICKS, 4 * depth)
        firsts = np.flatnonzero(np.diff(block, prepend=-1))
        added[firsts] = depth
        for first, stop in zip(firsts, [*firsts[1:], len(ends)], strict=True):
            yield slice(first, stop), added[first:stop]

    def _pool_block(
        self, x: Timeline, ends: Index, out: Singles, block: tuple[slice, Index]
    ) -> None:
        """Lay the frames that these windows need end to end, and pool them."""
        (rows, added), stride = block, self.stride
        counts, stops = added * stride, np.cumsum(added)
        places = np.repeat(ends[rows] + 1 - stops * stride, counts) + np.arange(counts.sum())
        frames = x.frames[np.maximum(places, np.repeat(x.start_of(ends[rows]), counts))]
        centred = np.asarray(frames, np.float32) - self.centre
        phases = np.ascontiguousarray(centred.reshape(stops[-1], stride, -1).T)
        taps = self.channels, self.lags, self.other_lags, self.subtracts
        _pool(phases, *taps, self.weights, self.thresholds, self.spans, stops, out[rows])


def _quantiles(values: np.ndarray, places: int, rng: np.random.Generator) -> np.ndarray:
    """Pick thresholds over each kernel's range, from values drawn at that many places.

    Each is the mean of a band that covers several places, so that none is a value of an example.
    """
    band = min(_SAMPLES, max(_BAND, _LEAST_PLACES * _SAMPLES // places))
    sums = np.pad(np.sort(values, axis=0).cumsum(axis=0), [(1, 0), (0, 0)])
    shares = (np.arange(_THRESHOLDS)[:, None] + rng.random(GROUP)) / _THRESHOLDS
    firsts = (shares * (_SAMPLES - band + 1)).astype(np.intp)
    means = np.take_along_axis(sums[band:] - sums[:-band], firsts, axis=0) / band
    return np.asarray(means - 0.5)  # The ramp starts here.


@fast
def _pool(
    phases: Singles,
    channels: Index,
    lags: Index,
    other_lags: Index,
    subtracts: Singles,
    weights: Singles,
    thresholds: Singles,
    spans: Index,
    stops: Index,
    out: Singles,
) -> None:
    """Fill `out` with each group's shares over its span of the ticks before each of `stops`.

    `phases` is (channels, stride, ticks). So the loops run along the ticks, with no stride.
    """
    _, stride, ticks = phases.shape
    values, counts = np.empty((GROUP, ticks), np.float32), np.empty((_SHARES, ticks), np.float32)
    spare, totals = np.empty((2, ticks), np.float32), np.zeros((ticks + 1, _SHARES))
    for g in range(len(spans)):
        first = stops[0] - spans[g]
        n = ticks - first
        counts.fill(0)
        for phase in range(stride):
            values.fill(0)
            for j in range(lags.shape[1]):
                here, there = phase - lags[g, j], phase - other_lags[g, j]
                now = phases[channels[g, j], here % stride, first + here // stride :]
                then = phases[channels[g, j], there % stride, first + there // stride :]
                if weights[g, j].any():  # Otherwise the group does without this channel.
                    _add_tap(now, then, subtracts[g], weights[g, j], n, spare[0], values)
            _count_above(values, thresholds[g], n, counts)
            _count_extremes(values, n, spare[0], spare[1], counts[_THRESHOLDS * GROUP :])
        for t in range(n):
            for s in range(_SHARES):
                totals[t + 1, s] = totals[t, s] + counts[s, t]
        for row in range(len(stops)):
            stop, frames = stops[row] - first, spans[g] * stride
            for s in range(_SHARES):
                out[row, g, s] = (totals[stop, s] - totals[stop - spans[g], s]) / frames


@fast
def _add_tap(
    now: Singles, then: Singles, share: float, weights: Singles, n: int, tap: Singles, out: Singles
) -> None:
    for t in range(n):
        tap[t] = now[t] - share * then[t]
    for k in range(GROUP):
        weight = weights[k]
        for t in range(n):
            out[k, t] += weight * tap[t]


@fast
def _count_above(values: Singles, thresholds: Singles, n: int, counts: Singles) -> None:
    for b in range(_THRESHOLDS):
        for k in range(GROUP):
            threshold = thresholds[b, k]
            for t in range(n):
                counts[b * GROUP + k, t] += min(max(values[k, t] - threshold, _ZERO), _ONE)


@fast
def _count_extremes(values: Singles, n: int, top: Singles, low: Singles, counts: Singles) -> None:
    for first in range(0, GROUP, _RIVALS):
        for t in range(n):
            most = least = values[first, t]
            for k in range(1, _RIVALS):
                most, least = max(most, values[first + k, t]), min(least, values[first + k, t])
            top[t], low[t] = most - _ONE, least + _ONE
        for k in range(first, first + _RIVALS):
            for t in range(n):
                counts[k, t] += max(values[k, t] - top[t], _ZERO)
            for t in range(n):
                counts[GROUP + k, t] += max(low[t] - values[k, t], _ZERO)
