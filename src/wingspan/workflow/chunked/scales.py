"""A design matrix whose scales and levels are those of all training rows, not of a sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from wingspan.arrays import Floats
from wingspan.data.table.schema import TableSchema
from wingspan.features.design import Design
from wingspan.workflow.chunked.store import RowBlock

_CYCLE = 24  # Levels of the longest.


@dataclass(frozen=True)
class Census:
    """What to count. A tally has a row for each fit, and tallies add up."""

    numbers: np.ndarray  # Places in the matrix.
    origins: Floats  # One of each number's own values, from which squares lose no digits.
    levels: dict[int, int]  # How many each category has.

    @classmethod
    def of(cls, schema: TableSchema, x: Floats) -> Self:
        numbers = np.flatnonzero(np.array(schema.feature_types) == "number")
        columns = (np.sort(x[~np.isnan(x[:, j]), j]) for j in numbers)
        origins = [column[len(column) // 2] if len(column) else 0.0 for column in columns]
        sizes = [len(c.levels) or _CYCLE for c in schema.columns for _ in c.feature_types]
        coded = [j for j, kind in enumerate(schema.feature_types) if kind in ("category", "cycle")]
        return cls(numbers, np.array(origins), {j: sizes[j] for j in coded})

    def tally(self, block: RowBlock) -> Floats:
        """Count rows, weight and levels, and each number's missing values, sum and squares."""
        fits = block.trains.astype(np.float64)
        values = block.x.take(self.numbers, axis=1)
        values -= self.origins
        missing = np.isnan(values)
        values[missing] = 0
        parts = [fits.sum(axis=1, keepdims=True), fits @ block.weight[:, None]]
        parts += [fits @ missing if missing.any() else np.zeros((len(fits), len(self.numbers)))]
        parts += [fits @ values, fits @ np.square(values, out=values)]
        for j, size in self.levels.items():
            codes = np.nan_to_num(block.x[:, j], nan=size).astype(np.intp)
            parts.append(np.array([np.bincount(codes, fit, size + 1)[:size] for fit in fits]))
        return np.hstack(parts)


class WholeDesign(Design):
    """Fills and n-grams, which are no sums, still come from the rows that `fit` is given."""

    def __init__(
        self, feature_types: Sequence[str], max_levels: int, census: Census, tally: Floats
    ) -> None:
        super().__init__(feature_types, max_levels)
        self.census, self.tally = census, tally

    def fit(self, X: Floats, y: object = None) -> Self:
        super().fit(X)
        census, rows = self.census, self.tally[0]
        edges = np.cumsum([len(census.numbers)] * 3 + list(census.levels.values()))
        missing, sums, squares, *counts, _ = np.split(self.tally[2:], edges)
        self.width_ -= self._marks()

        present = np.maximum(rows - missing, 1)
        shift = sums / present
        variance = squares / present - shift**2
        self.mean_ = census.origins + shift
        self.scale_ = np.sqrt(np.where(variance > 1e-12 * shift**2, variance, np.inf))
        self.incomplete_ = census.numbers[missing > 0]
        for j, count in zip(census.levels, counts, strict=True):
            self.levels_[j] = self._commonest(count)
        self.width_ += self._marks()
        return self

    def _marks(self) -> int:
        return len(self.incomplete_) + sum(map(len, self.levels_.values()))
