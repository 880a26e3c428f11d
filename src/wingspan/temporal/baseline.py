"""The baseline fits a table learner to statistics of the window, which it recomputes live."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from math import prod
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from wingspan import pacing
from wingspan.arrays import Index
from wingspan.data.series.timeline import Timeline
from wingspan.evaluation.splits import Fold
from wingspan.features.design import Design
from wingspan.features.window_statistics import statistics_graph
from wingspan.runtime import open_session
from wingspan.streaming import Layer, Program
from wingspan.temporal.base import TemporalLearner, described_in_time, folds_of
from wingspan.temporal.ticks import Tick

_MOST_CELLS = 2**28  # All the windows that are trained on hold no more than this.
_MOST_WINDOWS = 30_000
_BLOCK_CELLS = 2**21


@dataclass(eq=False, repr=False)
class WindowStatistics(TemporalLearner):
    """`make` gives the table learner, from folds of its rows. `cv` holds folds of the examples."""

    make: Callable[[list[Fold]], BaseEstimator]
    _: KW_ONLY
    window: int
    stride: int
    fed_back: Sequence[int]
    cv: list[Fold]
    uncounted: int = 0
    max_seconds: float | None = None

    def fit(self, x: Timeline, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        self.frame_shape_ = x.frames.shape[1:]
        self.stride_ = max(1, min(self.stride, self.window // 2))
        follows_values = y.ndim > 1 and not x.has_clips
        self.statistics_ = statistics_graph(self.window, self.frame_shape_, follows_values)
        self._session = open_session(self.statistics_.SerializeToString(), threads=1)
        with pacing.time_limit(self.max_seconds):
            cells = self.window * prod(self.frame_shape_)
            ends = self._training_ends(
                x, 2 * self.stride_ - 1, min(_MOST_WINDOWS, 1 + _MOST_CELLS // cells)
            )
            with pacing.time_share(0.2):
                size = max(1, _BLOCK_CELLS // cells)
                ends, features = described_in_time(x, y, ends, partial(self._features, x), size)
            rows = x.owners()[ends]
            self.design_ = Design(["number"] * features.shape[1]).fit(features)
            weights = None if sample_weight is None else sample_weight[rows]
            self.learner_ = self.make(folds_of(rows, self.cv))
            self.learner_.fit(self.design_.transform(features), self._targets(x, y)[rows], weights)
        if y.ndim == 1:
            self.classes_ = self.learner_.classes_
        self.n_outputs_ = len(self.classes_) if y.ndim == 1 else y.shape[1]
        return self

    def to_program(self) -> Program:
        """Make a program that keeps the latest frames, and describes the window at every tick."""
        shape = self.frame_shape_
        tick = Tick(shape, self.window, self.stride_)
        window = tick.with_past(tick.frames, (self.stride_, prod(shape)), self.window)
        value = tick.graph.op("Reshape", window, [1, self.window, *shape])
        for part in (self.statistics_, self.design_.to_onnx(), self.learner_.to_onnx()):
            [value] = tick.graph.inline(part, value)
        layer = Layer("statistics", "window", "recomputed", "it is no network", 0, 0, 0)
        return tick.program(self._add_present(tick.graph, value, window), self.n_outputs_, layer)

    def answers(self, x: Timeline, start: int, stop: int) -> np.ndarray:
        design = self.design_.transform(self._features(x, np.arange(start, stop, self.stride_)))
        predict = getattr(self.learner_, "predict_proba", self.learner_.predict)
        return np.asarray(predict(design)).reshape(len(design), -1)

    def _features(self, x: Timeline, ends: Index) -> np.ndarray:
        size = max(1, _BLOCK_CELLS // (self.window * prod(self.frame_shape_)))
        blocks = (x.windows(ends[i : i + size], self.window) for i in range(0, len(ends), size))
        return np.vstack([self._session.run(None, {"x": b.astype(np.float32)})[0] for b in blocks])
