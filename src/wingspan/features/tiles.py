"""An encoder for detail that is too small to survive shrinking, such as a defect on a surface.

Fixed detectors of spots and lines run on overlapping tiles, at several scales, and their strongest
responses are pooled. A spot is what differs from its neighbours in all eight directions, which an
edge or a corner does not. The graph works on one tile at a time, so its memory is bounded.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import onnx

from wingspan.arrays import Batch
from wingspan.graph import Graph
from wingspan.runtime import open_session

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_TILE, _OVERLAP = 320, 64
_REACH = 3  # The distance to a spot's neighbours, in the cells of each scale.
_LINE, _ANGLES = 11, 8  # The length of a line, and the number of its directions.
_CELL = 8  # A response is also compared with the roughness of the 3 x 3 such cells around it.
_SCALES = (1, 2, 4, 8)
_STEP = _CELL * _SCALES[-1]  # A tile's side is a multiple of this.
_RANK = 5  # One thing lies in at most four tiles, so the fifth strongest shows something else.
_END = 2**30
_OPPONENTS = np.array([[0.299, 0.587, 0.114], [0.5, -0.5, 0], [-0.25, -0.25, 0.5]], np.float32)

LEAST_SIDE = 128


@dataclass(frozen=True)
class TileContrasts:
    """Gives each detector's peak, its lead over the other tiles' peaks, and the mean of those."""

    dtype: np.dtype
    shape: tuple[int, ...]  # The channels come last.
    span: float  # The width of the range of values. Much fainter contrast counts as none.
    jobs: int = 1
    licence = None

    @property
    def key(self) -> str:
        return f"tiles of {self.shape}"

    def transform(self, X: Batch, /) -> np.ndarray:
        pool = ThreadPoolExecutor(self.jobs)
        try:
            return np.vstack(list(pool.map(lambda row: self.of(X[row]), range(len(X)))))
        finally:
            pool.shutdown(cancel_futures=True)

    def of(self, image: np.ndarray) -> np.ndarray:
        return np.asarray(self._session.run(["y"], {"x": image[None]})[0][0])

    def to_onnx(self) -> onnx.ModelProto:
        graph = Graph()
        x = graph.input("x", self.dtype, ["batch", *self.shape])
        y = graph.map(x, 3, self._add_image, self.dtype)
        graph.output("y", graph.cast(y, np.float64), np.float64, ["batch", None])
        return graph.model()

    @cached_property
    def _session(self) -> "InferenceSession":
        return open_session(self.to_onnx().SerializeToString(), 1)

    def _add_image(self, graph: Graph, image: str) -> str:
        sides = np.minimum(self.shape[:2], _TILE) // _STEP * _STEP
        rows, columns = map(_starts, self.shape[:2], sides)
        corners = np.array([(row, column) for row in rows for column in columns])

        def add_tile(inner: Graph, corner: str) -> str:
            ends = inner.op("Add", corner, sides)
            tile = inner.op("Slice", graph.outer(image), corner, ends, [0, 1])
            return self._add_tile(inner, tile, sides)

        peaks = graph.map(graph.constant(corners), 1, add_tile, np.int64)
        peaks = graph.op("Log", graph.op("Add", graph.op("Relu", peaks), np.float32(0.3)))
        ranked, _ = graph.multi_op("TopK", 2, peaks, [len(corners)], axis=0)
        top, *others = (
            graph.op("Gather", ranked, min(rank, len(corners) - 1))
            for rank in (0, _RANK - 1, len(corners) // 2)
        )
        mean = graph.op("ReduceMean", peaks, [0], keepdims=0)
        leads = (graph.op("Sub", top, other) for other in others)
        return graph.op("Concat", top, *leads, mean, axis=0)

    def _add_tile(self, graph: Graph, tile: str, sides: np.ndarray) -> str:
        """Add the peak of every detector within a tile."""
        channels = self.shape[-1]
        mixing = _OPPONENTS if channels == 3 else np.eye(channels, dtype=np.float32)
        pixels = graph.op("Reshape", graph.cast(tile, np.float32), [-1, channels])
        planes = graph.op("Gemm", mixing * np.float32(255 / self.span), pixels, transB=1)
        planes, peaks = graph.op("Reshape", planes, [channels, 1, *sides]), []
        for scale in _SCALES:
            if scale > 1:
                planes = _mean(graph, planes, 2, 2)
            # A camera records colour at half the resolution of brightness.
            first = graph.op("Slice", planes, [0], [1]) if channels == 3 else planes
            used = first if scale == 1 else planes
            smooth = _mean(graph, used, 3)
            peaks += _add_spots(graph, smooth, sides // scale - 2 - 2 * _REACH)
            peaks += _add_grain(graph, used, smooth) if scale <= 2 else []
            peaks += _add_lines(graph, first) if scale == 2 else []
        return graph.op("Concat", *(graph.op("Reshape", each, [-1]) for each in peaks), axis=0)


def _starts(side: int, tile: int) -> list[int]:
    count = 1 + math.ceil((side - tile) / (tile - _OVERLAP))
    return list(np.linspace(0, side - tile, count).astype(int).tolist())


def _mean(graph: Graph, planes: str, side: int, stride: int = 1) -> str:
    """Average squares of cells. For one channel, this is several times as fast as AveragePool."""
    for axis in (2, 3):
        ends = [start + 1 - side or _END for start in range(side)]
        parts = (graph.op("Slice", planes, [k], [ends[k]], [axis], [stride]) for k in range(side))
        planes = graph.op("Sum", *parts)
    return graph.op("Mul", planes, np.float32(1 / side**2))


def _add_grain(graph: Graph, planes: str, smooth: str) -> list[str]:
    """Add the peaks of patches that are rougher or smoother than the rest of the tile."""
    detail = graph.op("Sub", graph.op("Slice", planes, [1, 1], [-1, -1], [2, 3]), smooth)
    grain = _mean(graph, _mean(graph, graph.op("Abs", detail), 3, 3), 2)
    most, usual, least = (graph.op(f"Reduce{k}", grain, [2, 3]) for k in ("Max", "Mean", "Min"))
    return [most, graph.op("Sub", most, usual), graph.op("Sub", usual, least)]


def _by_cell(graph: Graph, kind: str, planes: str, sides: np.ndarray) -> str:
    rows, columns = sides // _CELL
    bands = graph.op("Reshape", planes, [-1, 1, rows, _CELL, columns * _CELL])
    bands = graph.op(f"Reduce{kind}", bands, [3])
    cells = graph.op("Reshape", bands, [-1, 1, rows, columns, _CELL])
    return graph.op(f"Reduce{kind}", cells, [4], keepdims=0)


def _add_spots(graph: Graph, smooth: str, sides: np.ndarray) -> list[str]:
    """Add the peaks of bright and dark spots and ridges, as they are and beside the roughness."""

    def shifted(down: int, right: int) -> str:
        starts = _REACH * np.array([1 + down, 1 + right])
        ends = [start - 2 * _REACH or _END for start in starts.tolist()]
        return graph.op("Slice", smooth, starts, ends, [2, 3])

    centre = shifted(0, 0)
    pairs = [(shifted(a, b), shifted(-a, -b)) for a, b in [(0, 1), (1, 0), (1, 1), (1, -1)]]
    highs, lows = ([graph.op(kind, *pair) for pair in pairs] for kind in ("Max", "Min"))
    highest, lowest = graph.op("Max", *highs), graph.op("Min", *lows)
    responses = [
        graph.op("Sub", centre, highest),
        graph.op("Sub", lowest, centre),
        graph.op("Sub", centre, graph.op("Min", *highs)),
        graph.op("Sub", graph.op("Max", *lows), centre),
    ]
    ring = graph.op("Sub", highest, lowest)
    # The end of a line is a spot of a kind, but its neighbours differ from each other.
    responses += [graph.op("Sub", each, ring) for each in responses[:2]]
    cells = graph.op("Concat", *(_by_cell(graph, "Max", each, sides) for each in responses), axis=1)
    rough = _by_cell(graph, "Mean", ring, sides)
    rough = graph.op("AveragePool", rough, kernel_shape=[3, 3], pads=[1] * 4)
    rough = graph.op("Div", graph.op("Add", rough, np.float32(1)), np.float32(10))
    return [graph.op("GlobalMaxPool", each) for each in (cells, graph.op("Div", cells, rough))]


def _add_lines(graph: Graph, planes: str) -> list[str]:
    """Add the peaks of faint lines, which show only when summed along their length."""
    rows, columns = np.indices((_LINE, _LINE)) - _LINE // 2
    angles = np.pi * np.arange(_ANGLES)[:, None, None] / _ANGLES
    across = rows * np.cos(angles) - columns * np.sin(angles)
    is_near = np.hypot(rows, columns) <= _LINE / 2
    core, flanks = (np.exp(-((np.abs(across) - at) ** 2) / 0.72) * is_near for at in (0, 2))
    core, flanks = (each / each.sum(axis=(1, 2), keepdims=True) for each in (core, flanks))
    lines = graph.op("Conv", planes, (core - flanks)[:, None].astype(np.float32))
    bright, dark = (graph.op(kind, lines, [1, 2, 3]) for kind in ("ReduceMax", "ReduceMin"))
    return [bright, graph.op("Neg", dark)]
