"""What moves in a video, described so that neither the scene nor the place in it shows.

Random 3-D kernels run over the latest changes between frames, at three scales. Each gives its peak
and its energy over the picture, as shares of the change's own. Every kernel has a mirror image, and
their sum and difference are the features. The differences tell left from right, and a learner may
do without them.
"""

from collections.abc import Callable, Iterator
from math import prod

import numpy as np

from wingspan.arrays import Index
from wingspan.data.series.timeline import Timeline
from wingspan.data.store import DiskArray, store
from wingspan.graph import Graph
from wingspan.runtime import open_session
from wingspan.streaming import Layer
from wingspan.temporal.ticks import Tick

Stored = np.ndarray | DiskArray

_SIDE = 48  # About the longest side of the finest scale.
_KERNELS, _DEEPEST = 32, 5  # For each scale and kind of change; the most changes that one reads.
_KNEE = 8  # A change of more grey levels than this counts by its root, so contrast matters less.
_AMOUNT = 4  # The emphasis on the few features that say how much moves.
_BLOCK_CELLS = 2**19


class MotionKernels:
    """These are frozen, so the features of the training frames are computed once, for all folds."""

    def __init__(self, frame: tuple[int, ...], window: int, seed: int, n_jobs: int) -> None:
        self._frame, self._depth = frame, min(_DEEPEST, window // 2)
        self.spans = np.array([window - self._depth])
        self._cell = max(1, min(round(max(frame[:2]) / _SIDE), *frame[:2]))
        self._sides = frame[0] // self._cell, frame[1] // self._cell
        self._scales = [scale for scale in (1, 2, 4) if scale <= min(self._sides)]
        rng, shape = np.random.default_rng(seed), (len(self._scales), 2, _KERNELS, self._depth)
        reaches = rng.integers(min(2, self._depth), self._depth + 1, (*shape[:3], 1))
        is_read = np.arange(self._depth)[::-1] < reaches
        kernels = rng.normal(size=(*shape, 3, 3)) * is_read[..., None, None]
        kernels /= np.sqrt(np.square(kernels).sum(axis=(3, 4, 5), keepdims=True))
        self._kernels = np.concatenate([kernels, kernels[..., ::-1]], axis=2).astype(np.float32)
        both = ([1] * 4 * _KERNELS + [sided] * 4 * _KERNELS for sided in (0, 1))
        self.emphases = np.tile([[_AMOUNT] * 3 + 2 * each for each in both], len(self._scales))

        graph = Graph()
        small = self._add_small(graph, graph.input("x", np.float32, ["frames", *frame]))
        latest = graph.input("latest", np.int64, ["batch", self._depth + 1])
        stacks = graph.op("Reshape", graph.op("Gather", small, latest), self._stacks)
        graph.output("y", self._add_features(graph, stacks), np.float32, ["batch", None])
        self._session = open_session(graph.model().SerializeToString(), n_jobs)
        self._known: tuple[object, Stored] | None = None

    @property
    def layer(self) -> Layer:
        places = sum(prod(self._sides) // scale**2 for scale in self._scales)
        work = prod(self._frame) + places * self._kernels[0].size
        return Layer("motion", "conv2d", "cached", "its means are running sums", 0, work, 0)

    def prepare(self, x: Timeline, keep: Callable[[str, Callable[[], Stored]], Stored]) -> None:
        """Compute the features of all of a timeline's frames, and keep them."""
        rows = (row for block in self._describe(x, np.arange(len(x.frames))) for row in block)
        shape = self.emphases.shape[1:]
        self._known = x.frames, keep("motion", lambda: store(rows, len(x.frames), shape, "f4"))

    def pooled(self, x: Timeline, ends: Index) -> np.ndarray:
        # Nothing moves at a segment's first frame, so that stands for the time before it too.
        spans = x.places(ends, self.spans[0])
        places, where = np.unique(spans, return_inverse=True)
        if self._known and self._known[0] is x.frames:
            features = self._known[1][places]
        else:
            features = np.vstack(list(self._describe(x, places)))
        total = sum(features[column] for column in where.reshape(spans.shape).T)
        return np.asarray(total / self.spans[0], np.float32)[:, None]

    def add(self, tick: Tick) -> str:
        graph, small = tick.graph, self._add_small(tick.graph, tick.frames)
        latest = tick.with_past(small, (1, prod(self._sides)), self._depth + 1)
        features = self._add_features(graph, graph.op("Reshape", latest, self._stacks))
        return graph.op("Reshape", features, [1, 1, -1])

    @property
    def _stacks(self) -> list[int]:
        return [-1, self._depth + 1, *self._sides]

    def _describe(self, x: Timeline, places: Index) -> Iterator[np.ndarray]:
        size = max(8, _BLOCK_CELLS // prod(self._frame))
        for i in range(0, len(places), size):
            stacks = x.places(places[i : i + size], self._depth + 1)
            needed, where = np.unique(stacks, return_inverse=True)
            given = {
                "x": x.frames[needed].astype(np.float32),
                "latest": where.reshape(stacks.shape),
            }
            yield self._session.run(None, given)[0]

    def _add_small(self, graph: Graph, frames: str) -> str:
        """Make frames small and grey, in the shape (frames, 1, height, width)."""
        planes = graph.op("Transpose", frames, perm=[0, 3, 1, 2])
        cell, colours = [self._cell] * 2, self._frame[2]
        mean = np.full((1, colours, *cell), 1 / (colours * prod(cell)), np.float32)
        return graph.op("Conv", planes, mean, strides=cell)

    def _add_features(self, graph: Graph, stacks: str) -> str:
        """Describe the last frame of each stack, which has the shape (time, height, width)."""

        def op(kind: str, *inputs: str | float) -> str:
            return graph.op(kind, *(x if isinstance(x, str) else np.float32(x) for x in inputs))

        def over(kind: str, value: str, rows: int = 1) -> str:
            """Reduce to (batch, rows)."""
            flat = graph.op("Reshape", value, [0, rows, -1])
            return graph.op("Reshape", graph.op(f"Reduce{kind}", flat, [2]), [0, rows])

        ends = (1, self._depth + 1), (0, self._depth)
        changes = op("Sub", *(graph.op("Slice", stacks, [a], [b], [1], [1]) for a, b in ends))
        features, count = list[str](), 2 * _KERNELS
        for scale, kernels in zip(self._scales, self._kernels, strict=True):
            cell = [scale] * 2
            raw = graph.op("AveragePool", changes, kernel_shape=cell, strides=cell)
            signed = op("Div", raw, op("Sqrt", op("Add", op("Div", op("Abs", raw), _KNEE), 1)))
            sizes = op("Abs", signed)
            # The small terms keep a still picture's noise from being described in full.
            peak = op("Add", over("Max", sizes), 2)
            energy = op("Add", over("Mean", op("Mul", sizes, sizes)), 0.05)
            features += (op("Log", x) for x in (peak, energy, op("Add", over("Mean", sizes), 0.02)))
            for change, weights in zip((signed, sizes), kernels, strict=True):
                values = graph.op("Conv", change, weights, pads=[1] * 4)
                found = [op("Div", over(kind, values, count), peak) for kind in ("Max", "Min")]
                squares = op("Mul", values, op("Abs", values))
                both, lead = over("Mean", op("Abs", squares), count), over("Mean", squares, count)
                for part in (op("Add", both, lead), op("Sub", both, lead)):
                    found.append(op("Sqrt", op("Add", op("Div", part, energy), 2e-3)))
                pairs = (graph.op("Reshape", each, [0, 2, _KERNELS]) for each in found)
                sides = graph.op("Concat", *pairs, axis=2)
                mixed = graph.op("MatMul", np.array([[1, 1], [1, -1]], np.float32), sides)
                features.append(graph.op("Reshape", mixed, [0, -1]))
        return graph.op("Concat", *features, axis=1)
