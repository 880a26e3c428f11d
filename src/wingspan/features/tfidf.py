"""One text column's slots as a TF-IDF vector, over the n-grams that the training rows repeat."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from wingspan.arrays import Floats
from wingspan.graph import Graph


@dataclass(frozen=True)
class TfIdf:
    """The weights of n-grams. Both arrays end in an entry for the n-grams that are left out."""

    places: NDArray[np.int64]  # Each code's column in the vector, or else the width.
    weights: Floats  # Each column's inverse document frequency, and then zero.

    @classmethod
    def learn(cls, slots: Floats) -> Self:
        counts = np.bincount(slots[~np.isnan(slots)].astype(np.intp))
        kept = np.flatnonzero(counts > 1)
        idf = 1 + np.log((1 + len(slots)) / (1 + counts[kept]))
        return cls(placing(kept, len(counts)), np.append(idf, 0))

    @property
    def width(self) -> int:
        return len(self.weights) - 1

    def vectors(self, slots: Floats) -> Any:
        """Return a sparse matrix whose rows have length 1, or are empty."""
        places = self.places[np.fmin(slots, len(self.places) - 1).astype(np.intp)]
        present = places < self.width
        rows, columns = np.nonzero(present)[0].astype(np.int32), places[present].astype(np.int32)
        weights = self.weights[columns]
        lengths = np.sqrt(np.bincount(rows, weights**2))
        shape = (len(slots), self.width)
        return sparse.csr_array((weights / lengths[rows], (rows, columns)), shape=shape)

    def add_entries(self, graph: Graph, x: str, span: slice) -> tuple[str, str]:
        """Add, for each slot in that span of `x`, its column in the vector and its value."""
        slots = graph.op("Slice", x, [span.start], [span.stop], [1])
        last = float(len(self.places) - 1)
        codes = graph.op("Where", graph.op("Less", slots, last), slots, last)
        places = graph.op("Gather", self.places, graph.cast(codes, np.int64))
        weights = graph.op("Gather", self.weights, places)
        # No weight is between 0 and 1, so the floor changes only an empty row.
        lengths = graph.op("Max", graph.op("ReduceL2", weights, [1]), 1.0)
        return places, graph.op("Div", weights, lengths)


def placing(kept: NDArray[np.intp], count: int) -> NDArray[np.int64]:
    """Give each of `count` codes and one more its position in `kept`, or the one after them."""
    places = np.full(count + 1, len(kept), np.int64)
    places[kept] = np.arange(len(kept))
    return places


def add_dense(graph: Graph, places: str, values: str, width: int) -> str:
    """Add rows of `width` zeros with `values` at `places`. Those placed at `width` are dropped."""
    shape = graph.op("Concat", graph.op("Shape", places, end=1), [width + 1], axis=0)
    zeros = graph.op("ConstantOfShape", shape, value=np.zeros(1))
    filled = graph.op("ScatterElements", zeros, places, values, axis=1)
    return graph.op("Slice", filled, [0], [width], [1])
