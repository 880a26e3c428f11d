"""The layers, their gradient and AdamW, all on one flat vector of single-precision weights."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from wingspan.graph import Graph

Singles = NDArray[np.float32]

_BETA_1, _BETA_2 = 0.9, 0.99


class Layers:
    """Hold affine maps with a ReLU between them. A layer's last row is its bias."""

    def __init__(self, sizes: Sequence[int], flat: Singles | None = None) -> None:
        self.sizes = list(sizes)
        shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(sizes)]
        ends = np.cumsum([rows * columns for rows, columns in shapes])
        self.flat = np.zeros(ends[-1], np.float32) if flat is None else flat
        self.matrices = list(map(np.reshape, np.split(self.flat, ends[:-1]), shapes))

    def __reduce__(self) -> tuple[type["Layers"], tuple[list[int], Singles]]:
        return Layers, (self.sizes, self.flat)  # The matrices must stay views.

    def copy(self) -> "Layers":
        return Layers(self.sizes, self.flat.copy())

    def forward(self, x: np.ndarray, masks: Sequence[Singles] = ()) -> list[np.ndarray]:
        """Return the input, and then each layer's output. `masks` drop hidden units out."""
        values = [x]
        for i, matrix in enumerate(self.matrices):
            values.append(x := x @ matrix[:-1])
            x += matrix[-1]
            if i < len(self.matrices) - 1:
                np.maximum(x, 0, out=x)
                if masks:
                    x *= masks[i]
        return values

    def backward(
        self, values: Sequence[Singles], error: Singles, into: "Layers", kept: float = 1
    ) -> None:
        """Set `into` to the gradient, given that of the scores and the share that dropout kept."""
        for i in reversed(range(len(self.matrices))):
            np.matmul(values[i].T, error, out=into.matrices[i][:-1])
            np.matmul(np.ones(len(error), error.dtype), error, out=into.matrices[i][-1])
            if i:
                error = error @ self.matrices[i][:-1].T
                error *= np.sign(values[i])  # This is the derivative of ReLU.
                if kept < 1:
                    error /= kept

    def add_to(self, graph: Graph, x: str) -> str:
        for i, matrix in enumerate(self.matrices):
            x = graph.op("Gemm", graph.op("Relu", x) if i else x, matrix[:-1], matrix[-1])
        return x


class FlatAdamW:
    """Update one flat vector in place by AdamW (Loshchilov and Hutter, 2019)."""

    def __init__(self, weights: Singles, decay: float) -> None:
        self._weights, self._decay, self._steps = weights, decay, 0
        self._mean, self._square, self._spare = np.zeros((3, len(weights)), np.float32)

    def step(self, gradient: Singles, rate: float) -> None:
        """Overwrite `gradient`. The averages are kept as decaying sums, which spares two passes."""
        self._steps += 1
        gradient += 1e-15  # A dead unit's sums would sink to denormal numbers, which are slow.
        self._mean *= _BETA_1
        self._mean += gradient
        self._square *= _BETA_2
        self._square += np.square(gradient, out=gradient)
        first, second = ((1 - b) / (1 - b**self._steps) for b in (_BETA_1, _BETA_2))
        change = np.sqrt(self._square, out=self._spare)
        change += 1e-8 / second**0.5
        np.divide(self._mean, change, out=change)
        change *= rate * first / second**0.5
        self._weights *= 1 - rate * self._decay
        self._weights -= change
