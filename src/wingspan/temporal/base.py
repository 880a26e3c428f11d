"""The temporal learners share the way from answers for frames to predictions for examples."""

from collections.abc import Callable, Sequence
from math import ceil

import numpy as np
from sklearn.base import BaseEstimator

from wingspan import pacing
from wingspan.arrays import Floats, Index
from wingspan.data.series.timeline import Timeline, hold
from wingspan.evaluation.splits import Fold
from wingspan.graph import Graph
from wingspan.streaming import Program

_BLOCKS_AFTER_STOP = 16


class TemporalLearner(BaseEstimator):
    """It answers at every `stride_`-th frame of a segment, and holds each answer until the next.

    A forecast is learned as the change from the channels `fed_back`. The mean answer over a clip
    leaves out the first `uncounted`.
    """

    fed_back: Sequence[int]
    uncounted: int
    stride_: int

    @property
    def licence(self) -> str | None:
        """Name the licence of the pretrained weights in the learner, if it has any."""
        return None

    def predict(self, x: Timeline) -> Floats:
        def answers(start: int, stop: int) -> np.ndarray:
            values = self.answers(x, start, stop)
            if len(self.fed_back):
                values = values + self._present(x, np.arange(start, stop, self.stride_))
            return hold(values, self.stride_, stop - start)

        return x.pool(answers, self.uncounted)

    predict_proba = predict

    def to_program(self) -> Program:
        raise NotImplementedError

    def answers(self, x: Timeline, start: int, stop: int) -> np.ndarray:
        """Return one row for each stride of a segment."""
        raise NotImplementedError

    def _present(self, x: Timeline, frames: Index) -> np.ndarray:
        return np.asarray(x.frames[frames][:, list(self.fed_back)], np.float64)

    def _add_present(self, graph: Graph, answer: str, frames: str) -> str:
        """Add to a forecast's change the last of `frames`, whose first axis is time."""
        if not len(self.fed_back):
            return answer
        present = graph.op("Slice", frames, [-1], [2**31], [0], [1])
        present = graph.op("Gather", present, list(self.fed_back), axis=1)
        return graph.op("Add", answer, graph.cast(present, np.float64))

    def _targets(self, x: Timeline, y: np.ndarray) -> np.ndarray:
        """Return what is to be learned for each example: its label, or a forecast's change."""
        return y - self._present(x, x.last) if len(self.fed_back) else y

    def _training_ends(self, x: Timeline, spacing: int, most: int) -> Index:
        """Pick frames whose answers count, about `spacing` apart or more, to be trained on."""
        ends, stride = np.flatnonzero(x.owners() >= 0), self.stride_
        starts = x.start_of(ends)
        counts = (ends - starts >= self.uncounted) | (np.diff(starts, append=-1) != 0)
        ends, starts = ends[counts], starts[counts]
        spacing = stride * ceil(max(spacing, len(ends) / most) / stride)
        stretches = ends - (ends - starts) % spacing
        is_last = np.diff(stretches, append=-1) != 0
        ends = (ends - (ends - starts) % stride if x.has_clips else ends)[is_last]
        return np.unique(ends[np.linspace(0, len(ends) - 1, most).astype(np.intp)])


def described_in_time(
    x: Timeline, y: np.ndarray, ends: Index, describe: Callable[[Index], np.ndarray], size: int
) -> tuple[Index, np.ndarray]:
    """Describe the windows at as many `ends` as time allows, `size` at a time and from all over.

    Return those ends in order, and their features. However brief a class is, it gets a window.
    """
    first = ends[:1]
    if y.ndim == 1:
        offered = np.append(ends, x.last)
        first = np.sort(offered[np.unique(y[x.owners()[offered]], return_index=True)[1]])
    rest = np.setdiff1d(ends, first)
    # Neighbours stay together in short runs, since their windows share work.
    runs = np.random.default_rng(0).random(len(rest))[np.arange(len(rest)) // min(size, 16)]
    rest = rest[runs.argsort(kind="stable")]
    parts = [first, *(np.sort(rest[i : i + size]) for i in range(0, len(rest), size))]
    features = [describe(first)]
    while len(features) < len(parts) and not pacing.is_out_of_time():
        features.append(describe(parts[len(features)]))
    if pacing.is_stopped():  # The learner is about to stop too, and must get through them once.
        del features[_BLOCKS_AFTER_STOP:]
    ends = np.sort(np.concatenate(parts[: len(features)]))
    ordered = np.empty((len(ends), *features[0].shape[1:]), features[0].dtype)
    for part, block in zip(parts, features, strict=False):
        ordered[np.searchsorted(ends, part)] = block
    return ends, ordered


def folds_of(rows: Index, folds: Sequence[Fold]) -> list[Fold]:
    """Turn folds of examples into folds of windows, given the example that each window is of."""
    sides = ([np.flatnonzero(np.isin(rows, side)) for side in fold] for fold in folds)
    return [(train, valid) for train, valid in sides if len(train) and len(valid)]
