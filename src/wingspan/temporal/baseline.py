"""The baseline fits a table learner to statistics of the window, which it recomputes live."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from math import ceil, prod
from typing import Self

import numpy as np
import onnx
from sklearn.base import BaseEstimator

from wingspan import pacing
from wingspan.arrays import Index
from wingspan.data.series.timeline import Timeline
from wingspan.evaluation.splits import Fold
from wingspan.features.design import Design
from wingspan.features.window_statistics import statistics_graph
from wingspan.graph import Graph
from wingspan.runtime import open_session
from wingspan.streaming import Layer, Plan, Program
from wingspan.streaming.program import AGE, FRAMES, Answer, Buffer, Read, Tensor
from wingspan.temporal.base import TemporalLearner

_MOST_CELLS = 2**28  # All the windows that are trained on hold no more than this.
_MOST_WINDOWS = 30_000
_BLOCK_CELLS, _BLOCKS_AFTER_STOP = 2**21, 16


@dataclass(eq=False, repr=False)
class WindowStatistics(TemporalLearner):
    """`make` gives the table learner, from folds of its rows. `cv` holds folds of the examples."""

    make: Callable[[list[Fold]], BaseEstimator]
    _: KW_ONLY
    window: int
    stride: int
    fed_back: Sequence[int]
    cv: list[Fold]
    max_seconds: float | None = None

    def fit(self, x: Timeline, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        self.frame_shape_ = x.frames.shape[1:]
        self.stride_ = max(1, min(self.stride, self.window // 2))
        follows_values = y.ndim > 1 and not x.has_clips
        self.statistics_ = statistics_graph(self.window, self.frame_shape_, follows_values)
        self._session = open_session(self.statistics_.SerializeToString(), threads=1)
        with pacing.time_limit(self.max_seconds):
            with pacing.time_share(0.2):
                rows, features = self._training_features(x, y)
            folds = [[np.flatnonzero(np.isin(rows, side)) for side in fold] for fold in self.cv]
            self.design_ = Design(["number"] * features.shape[1]).fit(features)
            weights = None if sample_weight is None else sample_weight[rows]
            self.learner_ = self.make([(a, b) for a, b in folds if len(a) and len(b)])
            self.learner_.fit(self.design_.transform(features), self._targets(x, y)[rows], weights)
        if y.ndim == 1:
            self.classes_ = self.learner_.classes_
        self.n_outputs_ = len(self.classes_) if y.ndim == 1 else y.shape[1]
        return self

    def to_program(self) -> Program:
        graph, shape = Graph(), self.frame_shape_
        value = window = graph.input("x", np.float32, [1, self.window, *shape])
        for part in (self.statistics_, self.design_.to_onnx(), self.learner_.to_onnx()):
            [value] = graph.inline(part, value)
        if len(self.fed_back):
            present = graph.op("Gather", window, -1, axis=1)
            present = graph.op("Gather", present, list(self.fed_back), axis=1)
            value = graph.op("Add", value, graph.cast(present, np.float64))
        graph.output("y", value, np.float64, [1, self.n_outputs_])
        return _recomputing(graph.model(), self.window, self.stride_, shape, self.n_outputs_)

    def answers(self, x: Timeline, start: int, stop: int) -> np.ndarray:
        design = self.design_.transform(self._features(x, np.arange(start, stop, self.stride_)))
        predict = getattr(self.learner_, "predict_proba", self.learner_.predict)
        return np.asarray(predict(design)).reshape(len(design), -1)

    def _training_features(self, x: Timeline, y: np.ndarray) -> tuple[Index, np.ndarray]:
        """Describe as many windows as time allows, evenly spread, and tell each one's example."""
        owners, cells = x.owners(), self.window * prod(self.frame_shape_)
        ends, most = np.flatnonzero(owners >= 0), min(_MOST_WINDOWS, _MOST_CELLS // cells)
        ends = ends[:: max(2 * self.stride_ - 1, ceil(len(ends) / most))]
        # However brief a class is, it gets a window.
        first = x.last[np.unique(y, return_index=True)[1]] if y.ndim == 1 else ends[:1]
        rest = np.random.default_rng(0).permutation(np.setdiff1d(ends, first))
        size, features = max(1, _BLOCK_CELLS // cells), [self._features(x, first)]
        parts = [first, *(rest[i : i + size] for i in range(0, len(rest), size))]
        while len(features) < len(parts) and not pacing.is_out_of_time():
            features.append(self._features(x, parts[len(features)]))
        if pacing.is_stopped():  # The learner is about to stop too, and must get through them once.
            del features[_BLOCKS_AFTER_STOP:]
        ends = np.concatenate(parts[: len(features)])
        return owners[np.sort(ends)], np.vstack(features)[ends.argsort()]

    def _features(self, x: Timeline, ends: Index) -> np.ndarray:
        size = max(1, _BLOCK_CELLS // (self.window * prod(self.frame_shape_)))
        blocks = (x.windows(ends[i : i + size], self.window) for i in range(0, len(ends), size))
        return np.vstack([self._session.run(None, {"x": b.astype(np.float32)})[0] for b in blocks])


def _recomputing(
    model: onnx.ModelProto, window: int, stride: int, frame: tuple[int, ...], outputs: int
) -> Program:
    """Make a program that keeps the latest frames, and runs `model` on the window at every tick."""
    graph, inner, kept = Graph(), prod(frame), window - stride
    past = Tensor("past", (kept, inner), "float32")
    rows = Tensor("rows", (stride, inner), "float32")
    new = graph.op("Reshape", graph.input(FRAMES, np.float32, [stride, 1, *frame]), [stride, inner])
    graph.input(AGE, np.int64, [1])
    whole = graph.op("Concat", graph.input(past.name, np.float32, past.shape), new, axis=0)
    [value] = graph.inline(model, graph.op("Reshape", whole, [1, window, *frame]))
    graph.output("y", value, np.float64, [1, outputs])
    graph.output(rows.name, new, np.float32, rows.shape)
    layer = Layer("statistics", "window", "recomputed", "it is no network", 0, 0, 4 * kept * inner)
    buffer = Buffer(rows, outer=1, depth=kept, inner=inner, advance=stride, lane=inner, opens=0)
    return Program(
        graph=graph.model().SerializeToString(),
        plan=Plan("window", window, stride, 0, window, window, (layer,), other_operations=1),
        frame=Tensor(FRAMES, (1, *frame), "float32"),
        streams=1,
        entangled="",
        settled=window,
        buffers=(buffer,),
        reads=(Read(past, buffer=0, start=0),),
        answers=(Answer(Tensor("y", (1, outputs), "float64"), (1, outputs), lane=outputs),),
        structure=0,
    )
