"""Periodic embeddings of numbers, by which a network can follow sharp turns in one column.

The idea is from Gorishniy, Rubachev and Babenko, "On embeddings for numerical features in tabular
deep learning" (2022). Here the frequencies stay as they were drawn, and only their mix is learned.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wingspan.arrays import Index
from wingspan.graph import Graph

_OUTPUTS = 3  # The numbers that each column's waves are mixed into.
_FEWEST_VALUES, _SAMPLE = 5, 2000
_SPREAD = np.pi  # Of the frequencies, in radians for each standard deviation of the column.


@dataclass(frozen=True)
class Waves:
    """Some cosines of each of `columns`. The other two have the shape (columns, waves)."""

    columns: Index
    frequencies: np.ndarray
    phases: np.ndarray

    @classmethod
    def draw(cls, x: np.ndarray, count: int, rng: np.random.Generator) -> Self | None:
        """Return `count` waves for each column that has several values, if there is one."""
        steps = np.diff(np.sort(x[:: 1 + len(x) // _SAMPLE], axis=0), axis=0)
        columns = np.flatnonzero(np.count_nonzero(steps, axis=0) + 1 >= _FEWEST_VALUES)
        shape = len(columns), count
        drawn = rng.normal(0, _SPREAD, shape), rng.uniform(0, 2 * np.pi, shape)
        return cls(columns, *np.array(drawn, np.float32)) if len(columns) else None

    @property
    def mix_shape(self) -> tuple[int, int, int]:
        return len(self.columns), _OUTPUTS, self.phases.shape[1]

    @property
    def width(self) -> int:
        return len(self.columns) * _OUTPUTS

    def at(self, x: np.ndarray) -> np.ndarray:
        """Return the cosines, in the shape (columns, waves, rows)."""
        angles = self.frequencies[:, :, None] * x.T[self.columns, None]
        angles += self.phases[:, :, None]
        return np.asarray(np.cos(angles, out=angles))

    def add_to(self, graph: Graph, x: str, mix: np.ndarray) -> str:
        """Add `x` with the mixed waves as further columns."""
        numbers = graph.op("Gather", graph.op("Transpose", x, perm=[1, 0]), self.columns[:, None])
        angles = graph.op("Mul", numbers, self.frequencies[:, :, None])
        waves = graph.op("Cos", graph.op("Add", angles, self.phases[:, :, None]))
        mixed = graph.op("Reshape", graph.op("MatMul", mix, waves), [self.width, -1])
        return graph.op("Concat", x, graph.op("Transpose", mixed, perm=[1, 0]), axis=1)
