"""Linear models on features that are means over the latest frames. They need no PyTorch.

A linear map commutes with a mean, so a stream maps each tick's features to scores at once, and
keeps only those: a few numbers for each tick of the window.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Protocol, Self

import numpy as np
from scipy import special

from wingspan import pacing
from wingspan.arrays import Floats, Index
from wingspan.data.series.timeline import Timeline
from wingspan.errors import OptionError
from wingspan.evaluation.splits import Fold
from wingspan.streaming import Layer, Program
from wingspan.temporal.base import TemporalLearner, described_in_time, folds_of
from wingspan.temporal.kernels import GROUP, RandomKernels
from wingspan.temporal.motion import MotionKernels
from wingspan.temporal.readout import ReadoutFit
from wingspan.temporal.ticks import Tick

_MOST_CELLS, _MOST_WINDOWS, _BLOCK_CELLS = 2**25, 6000, 2**21
_FEW_EXAMPLES = 2500  # With more, the memory is better spent on windows than on kernels.
_GAIN, _OFFSET = 0.15, 0.25  # How much a sensor is varied. The offset is in standard deviations.


class PooledFeatures(Protocol):
    """Groups of features. Each group is averaged over its own span of the latest ticks."""

    @property
    def spans(self) -> Index: ...

    @property
    def emphases(self) -> np.ndarray:
        """Each row is a way to weigh a group's features, once they are standardised."""

    @property
    def layer(self) -> Layer:
        """What a plan says of the work of a tick."""

    def pooled(self, x: Timeline, ends: Index) -> np.ndarray:
        """Return the means at these frames, in the shape (ends, groups, features)."""

    def add(self, tick: Tick) -> str:
        """Add the sums over the frames of a tick, in the shape (groups, 1, features)."""


@dataclass(eq=False, repr=False, kw_only=True)
class PooledLinear(TemporalLearner):
    """`cv` holds folds of the examples, which choose the penalty and calibrate the scores."""

    window: int
    stride: int
    cv: list[Fold]
    fed_back: Sequence[int] = ()
    uncounted: int = 0
    solver: str = "auto"
    max_seconds: float | None = None
    n_jobs: int = 1

    def fit(self, x: Timeline, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        if self.solver not in ("auto", "ridge", "logistic"):
            raise OptionError(f"solver is auto, ridge or logistic, and not {self.solver!r}.")
        self.frame_shape_ = x.frames.shape[1:]
        self.stride_ = max(1, min(self.stride, self.window // 2))
        with pacing.time_limit(self.max_seconds):
            self.features_, sources = self._features(x), self._versions(x, y)
            emphases = np.tile(self.features_.emphases, len(self.features_.spans))
            most = min(_MOST_WINDOWS, 1 + _MOST_CELLS // emphases.shape[1])
            spacing = self.window // 4 if x.has_clips else self.window // 8 if y.ndim == 1 else 1
            ends = self._training_ends(x, spacing, most)

            def describe(some: Index) -> np.ndarray:
                return np.stack([self._rows(source, some) for source in sources], axis=1)

            with pacing.time_share(0.4):
                ends, described = described_in_time(x, y, ends, describe, self._block // 2)
            rows = x.owners()[ends]
            targets = self._targets(x, y)[rows]
            if y.ndim == 1:
                self.classes_, targets = np.unique(targets, return_inverse=True)
            weights = 1 / np.bincount(rows)[rows]  # A long clip counts for no more than a short.
            weights *= 1 if sample_weight is None else sample_weight[rows]
            # Ridge suits classes that can be told apart, and samples near a change cannot.
            is_logistic = self.solver == "logistic" or (self.solver == "auto" and not x.has_clips)
            solver = "logistic" if is_logistic and y.ndim == 1 else "ridge"
            folds = folds_of(rows, self.cv)
            fit = ReadoutFit(targets, weights / weights.mean(), folds, solver, self.n_jobs)
            self.readout_ = fit.run(list(described.swapaxes(0, 1)), list(emphases))
        return self

    def predict(self, x: Timeline) -> Floats:
        if x.has_clips:
            return super().predict(x)
        # An answer needs none before it, so only those that are asked for are computed.
        ticks = x.last - (x.last - x.start_of(x.last)) % self.stride_
        ends, where = np.unique(ticks, return_inverse=True)
        present = self._present(x, ends) if len(self.fed_back) else 0
        return np.asarray((self._answers_at(x, ends) + present)[where])

    predict_proba = predict

    def answers(self, x: Timeline, start: int, stop: int) -> np.ndarray:
        ends = np.arange(start, stop, self.stride_)
        unused = min(self.uncounted // self.stride_, len(ends) - 1)
        return np.pad(self._answers_at(x, ends[unused:]), [(unused, 0), (0, 0)])

    def to_program(self) -> Program:
        tick, readout = Tick(self.frame_shape_, self.window, self.stride_), self.readout_
        graph, spans = tick.graph, self.features_.spans
        groups, depth, outputs = len(spans), int(spans.max()), readout.weights.shape[1]
        weights = readout.weights.reshape(groups, -1, outputs)
        weights = (weights / (self.stride_ * spans[:, None, None])).astype(np.float32)
        centre = self.stride_ * readout.centre.reshape(groups, 1, -1)
        parts = graph.op("MatMul", graph.op("Sub", self.features_.add(tick), centre), weights)
        history = tick.with_past(parts, (1, groups * outputs), depth)
        is_within = (np.arange(depth)[::-1, None] < spans).astype(np.float32).reshape(-1, 1)
        terms = graph.op("Mul", graph.op("Reshape", history, [-1, outputs]), is_within)
        total = graph.cast(graph.op("ReduceSum", terms, [0]), np.float64)
        scores = graph.op("Add", total, readout.offsets)
        if hasattr(self, "classes_"):
            scores = graph.op("Softmax", scores, axis=1)
        answer = self._add_present(graph, scores, tick.frames)
        work = self.features_.layer.operations_after + weights.size
        layer = replace(self.features_.layer, operations_before=depth * work, operations_after=work)
        return tick.program(answer, outputs, layer)

    def _features(self, x: Timeline) -> PooledFeatures:
        raise NotImplementedError

    def _versions(self, x: Timeline, y: np.ndarray) -> list[Timeline]:
        """Return the timeline, and then any other that may be better to learn from."""
        return [x]

    @property
    def _block(self) -> int:
        features = self.features_
        return max(2, _BLOCK_CELLS // (len(features.spans) * features.emphases.shape[1]))

    def _answers_at(self, x: Timeline, ends: Index) -> Floats:
        blocks = (ends[i : i + self._block] for i in range(0, len(ends), self._block))
        scores = np.vstack([self.readout_.scores(self._rows(x, block)) for block in blocks])
        return np.asarray(special.softmax(scores, axis=1)) if hasattr(self, "classes_") else scores

    def _rows(self, x: Timeline, ends: Index) -> np.ndarray:
        return self.features_.pooled(x, ends).reshape(len(ends), -1)


def usual_kernels(x: Timeline) -> int:
    return 2048 if x.has_clips and len(x) <= _FEW_EXAMPLES else 1024


@dataclass(eq=False, repr=False, kw_only=True)
class Rocket(PooledLinear):
    """A linear model on random convolutions of a recording's channels."""

    kernels: int | None = None
    augment: bool = True
    random_state: int = 0

    def _features(self, x: Timeline) -> PooledFeatures:
        kernels = usual_kernels(x) if self.kernels is None else self.kernels
        if not GROUP <= kernels <= 2**16:
            raise OptionError(f"kernels is from {GROUP} to {2**16}, and not {self.kernels}.")
        timing = self.window, self.stride_
        return RandomKernels.draw(x, kernels, *timing, self.random_state, self.n_jobs)

    def _versions(self, x: Timeline, y: np.ndarray) -> list[Timeline]:
        """Give each stretch another gain and offset, as another wearer or sensor would.

        Otherwise windows that overlap let a stretch be known by its exact level.
        """
        if not self.augment or y.ndim > 1 or (x.last - x.first).max() in range(1, self.window):
            return [x]
        rng, places = np.random.default_rng(self.random_state), np.arange(len(x.frames))
        firsts = np.flatnonzero((places - x.start_of(places)) % (4 * self.window) == 0)
        lengths = np.diff(firsts, append=len(places))
        means = np.add.reduceat(x.frames, firsts) / lengths[:, None]
        spread = x.frames[x.last[:: ceil(len(x) / 5000)]].std(axis=0)
        gains, offsets = (
            _GAIN * rng.normal(size=means.shape),
            _OFFSET * rng.normal(size=means.shape),
        )
        frames = np.repeat((1 + gains).astype(np.float32), lengths, axis=0) * x.frames
        frames += np.repeat((offsets * spread - gains * means).astype(np.float32), lengths, axis=0)
        return [x, replace(x, frames=frames)]


@dataclass(eq=False, repr=False)
class Motion(PooledLinear):
    """A linear model on random convolutions of the changes between a video's frames."""

    encoder: MotionKernels

    def _features(self, x: Timeline) -> PooledFeatures:
        if self.stride_ != 1:
            raise OptionError("motion reads every frame, so its stride is 1.")
        return self.encoder
