"""The layers, their gradient and AdamW, all on one flat vector of single-precision weights."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from wingspan.dense.periodic import Waves
from wingspan.graph import Graph

Singles = NDArray[np.float32]

_BETA_1, _BETA_2 = 0.9, 0.99
_BLOCK_ROWS = 512


class Layers:
    """Hold affine maps with a ReLU between them. A layer's last row is its bias.

    With `waves`, the first layer also reads those of the inputs, as weighted by `mix`.
    """

    def __init__(
        self, sizes: Sequence[int], flat: Singles | None = None, waves: Waves | None = None
    ) -> None:
        self.sizes, self.waves = list(sizes), waves
        widths = [sizes[0] + (waves.width if waves else 0), *sizes[1:]]
        shapes: list[tuple[int, ...]] = [waves.mix_shape if waves else (0,)]
        shapes += [(inputs + 1, outputs) for inputs, outputs in pairwise(widths)]
        ends = np.cumsum(list(map(math.prod, shapes)))
        self.flat = np.zeros(ends[-1], np.float32) if flat is None else flat
        self.mix, *self.matrices = map(np.reshape, np.split(self.flat, ends[:-1]), shapes)

    def __reduce__(self) -> tuple[type["Layers"], tuple[list[int], Singles, Waves | None]]:
        return Layers, (self.sizes, self.flat, self.waves)  # The matrices must stay views.

    def copy(self) -> "Layers":
        return Layers(self.sizes, self.flat.copy(), self.waves)

    def initialise(self, rng: np.random.Generator, mean: Singles) -> None:
        """Draw the weights, so that inputs at their `mean` give the first layer no signal."""
        for matrix in self.matrices:
            matrix[:-1] = rng.normal(0, 1 / math.sqrt(len(matrix)), matrix[:-1].shape)
        self.matrices[-1] *= 0.1
        self.matrices[0][-1] = -mean @ self.matrices[0][: len(mean)]
        self.mix[...] = rng.normal(size=self.mix.shape) / math.sqrt(self.mix.shape[-1] or 1)

    def softened(self, factor: float) -> "Layers":
        """Return a copy whose outputs are multiplied by `factor`."""
        layers = self.copy()
        layers.matrices[-1] *= factor
        return layers

    def forward(self, x: np.ndarray, masks: Sequence[Singles] = ()) -> list[np.ndarray]:
        """Return each layer's input, and then the scores. `masks` drop hidden units out.

        With waves, their cosines come first.
        """
        values = [x]
        if self.waves:
            cosines = self.waves.at(x)
            x = np.hstack([x, (self.mix @ cosines).reshape(-1, len(x)).T])
            values = [cosines, x]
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
        cosines, values = values[0], values[bool(self.waves) :]
        for i in reversed(range(len(self.matrices))):
            np.matmul(values[i].T, error, out=into.matrices[i][:-1])
            np.matmul(np.ones(len(error), error.dtype), error, out=into.matrices[i][-1])
            if i:
                error = error @ self.matrices[i][:-1].T
                error *= np.sign(values[i])  # This is the derivative of ReLU.
                if kept < 1:
                    error /= kept
        if self.waves:
            by_mixed = self.matrices[0][self.sizes[0] : -1] @ error.T
            np.matmul(
                by_mixed.reshape(*self.mix.shape[:2], -1), cosines.swapaxes(1, 2), out=into.mix
            )

    def scores(self, x: np.ndarray) -> np.ndarray:
        """Return the scores alone, block by block, so that the layers' outputs stay in cache."""
        blocks = range(0, len(x), _BLOCK_ROWS)
        return np.vstack([self.forward(x[start : start + _BLOCK_ROWS])[-1] for start in blocks])

    def add_to(self, graph: Graph, x: str) -> str:
        x = self.waves.add_to(graph, x, self.mix) if self.waves else x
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
