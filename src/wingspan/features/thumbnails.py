"""Encoders of images, volumes or clips that need no pretrained weights, or that adapt others."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx

from wingspan.arrays import Batch
from wingspan.data.media.framing import MOST_CELLS
from wingspan.data.store import store, subset
from wingspan.data.table.encoders import in_batches
from wingspan.features.encoder import Encoder
from wingspan.graph import Graph
from wingspan.runtime import open_session

_CELLS = {2: (6, 3), 3: (4, 2)}  # By the number of sides: the cells a side for colour and edges.


@dataclass(frozen=True)
class Thumbnail:
    """Gives the mean colour of each cell of a grid, and its mean change along each axis.

    A change along a side is texture, and one along a clip's time is motion.
    """

    dtype: np.dtype
    shape: tuple[int, ...]  # The channels come last.
    key, licence = "thumbnail", None

    def transform(self, X: Batch, /) -> np.ndarray:
        session = open_session(self.to_onnx().SerializeToString())
        return in_batches(lambda x: session.run(["y"], {"x": x})[0], X, 16)

    def to_onnx(self) -> onnx.ModelProto:
        graph, sides = Graph(), self.shape[:-1]
        x = graph.cast(graph.input("x", self.dtype, ["batch", *self.shape]), np.float32)
        planes = graph.op("Transpose", x, perm=[0, len(sides) + 1, *range(1, len(sides) + 1)])
        fine, coarse = _CELLS[len(sides)]

        def pooled(values: str, lengths: list[int], cells: int) -> str:
            strides = [max(1, length // cells) for length in lengths]
            # The cells overlap by the remainder, so that no pixel is left out.
            kernel = [n - (min(cells, n) - 1) * s for n, s in zip(lengths, strides, strict=True)]
            return graph.op(
                "Flatten", graph.op("AveragePool", values, kernel_shape=kernel, strides=strides)
            )

        mean = graph.op("GlobalAveragePool", planes)
        spread = graph.op("GlobalAveragePool", graph.op("Abs", graph.op("Sub", planes, mean)))
        parts = [pooled(planes, list(sides), fine), graph.op("Flatten", spread)]
        for axis in (axis for axis, side in enumerate(sides) if side > 1):
            ends = (
                graph.op("Slice", planes, [k], [sides[axis] - 1 + k], [2 + axis]) for k in (0, 1)
            )
            change = graph.op("ReduceMean", graph.op("Abs", graph.op("Sub", *ends)), [1])
            parts.append(pooled(change, [n - (k == axis) for k, n in enumerate(sides)], coarse))
        y = graph.cast(graph.op("Concat", *parts, axis=1), np.float64)
        graph.output("y", y, np.float64, ["batch", None])
        return graph.model()


@dataclass(frozen=True)
class MiddleFrame:
    """Gives an image encoder's features of the middle frame of each clip."""

    encoder: Encoder
    shape: tuple[int, ...]

    @property
    def key(self) -> str:
        return f"middle frame, {self.encoder.key}"

    @property
    def licence(self) -> str | None:
        return self.encoder.licence

    @staticmethod
    def of(clips: Batch) -> np.ndarray:
        return np.stack([clips[row][clips.shape[1] // 2] for row in range(len(clips))])

    def transform(self, X: Batch, /) -> np.ndarray:
        return self.encoder.transform(self.of(X))

    def to_onnx(self) -> onnx.ModelProto:
        graph = Graph()
        x = graph.input("x", np.uint8, ["batch", *self.shape])
        [y] = graph.inline(
            self.encoder.to_onnx(), graph.op("Gather", x, self.shape[0] // 2, axis=1)
        )
        graph.output("y", y, np.float64, ["batch", None])
        return graph.model()


@dataclass(frozen=True)
class Reduced:
    """Gives an encoder's features of large images, once squares of their pixels are averaged."""

    encoder: Encoder
    dtype: np.dtype
    shape: tuple[int, ...]

    @classmethod
    def of(cls, images: Batch, make: Callable[[Batch], Encoder]) -> "Reduced":
        """`make` is given a few reduced images, and returns their encoder."""
        few = _reduced(subset(images, np.arange(min(len(images), 8))))
        return cls(make(few), images.dtype, images.shape[1:])

    @property
    def key(self) -> str:
        return f"reduced, {self.encoder.key}"

    @property
    def licence(self) -> str | None:
        return self.encoder.licence

    def transform(self, X: Batch, /) -> np.ndarray:
        return self.encoder.transform(_reduced(X))

    def to_onnx(self) -> onnx.ModelProto:
        graph = Graph()
        x = _add_reduced(graph, self.dtype, self.shape)
        graph.output("y", graph.inline(self.encoder.to_onnx(), x)[0], np.float64, ["batch", None])
        return graph.model()


def _square(shape: tuple[int, ...]) -> int:
    return max(1, min(math.isqrt(shape[0] * shape[1] // MOST_CELLS[2]), *shape[:2]))


def _reduced(images: Batch) -> Batch:
    graph, (height, width, channels) = Graph(), images.shape[1:]
    graph.output("y", _add_reduced(graph, images.dtype, images.shape[1:]), images.dtype, [None] * 4)
    session, side = open_session(graph.model().SerializeToString()), _square(images.shape[1:])
    each = (session.run(["y"], {"x": images[i : i + 1]})[0][0] for i in range(len(images)))
    return store(each, len(images), (height // side, width // side, channels), images.dtype)


def _add_reduced(graph: Graph, dtype: np.dtype, shape: tuple[int, ...]) -> str:
    x, side = graph.input("x", dtype, ["batch", *shape]), _square(shape)
    rows, columns = shape[0] // side, shape[1] // side

    def add_image(inner: Graph, image: str) -> str:
        whole = inner.cast(inner.op("Slice", image, [0, 0], [rows * side, columns * side]), "f4")
        bands = inner.op("ReduceSum", inner.op("Reshape", whole, [rows, side, -1]), [1])
        squares = inner.op("Reshape", bands, [rows, columns, side, -1])
        return inner.op("Div", inner.op("ReduceSum", squares, [2], keepdims=0), np.float32(side**2))

    means = graph.map(x, 3, add_image, dtype)
    return graph.cast(graph.op("Round", means) if dtype == np.uint8 else means, dtype)
