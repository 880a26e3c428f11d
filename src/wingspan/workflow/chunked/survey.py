"""A sample of a large table: rows drawn at random, and the first rows of each rare value.

The latter make sure that no class or level is missed, however rare it is or late it comes.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wingspan.arrays import Floats
from wingspan.data.table.cells import Table, concatenate
from wingspan.data.table.numbers import find_missing, read_numbers
from wingspan.data.table.source import Source
from wingspan.tasks.class_labels import MAX_CLASSES

_DRAW = "(draw)"
_MOST_LEVELS = 1000  # A column with more is known from the random rows alone.
_MOST_CELLS = 4_000_000  # This bounds the first rows of all values together.
_ROWS_A_CLASS, _ROWS_A_LEVEL = 10, 2  # A schema keeps no level that it sees only once.


@dataclass(frozen=True)
class Sample(Table):
    """Rows from several files, each with its draw."""

    draws: Floats = field(default_factory=lambda: np.empty(0))

    def take(self, keep: NDArray[Any]) -> Self:
        return replace(super().take(keep), draws=self.draws[keep])


@dataclass(frozen=True)
class Seen:
    """The rows that the survey has kept from some chunks."""

    rows: int
    drawn: Sequence[Table]
    firsts: Sequence[Table]
    few: frozenset[str]  # The columns that have shown few values so far.


@dataclass(frozen=True)
class Survey:
    source: Source
    rate: float  # A row is drawn if its draw is below this.
    target: str
    weight: str | None

    @property
    def nothing(self) -> Seen:
        return Seen(0, [], [], frozenset(self.source.top.columns))

    def look(self, index: int) -> Iterator[Seen]:
        """Look at each chunk of a stretch. `merge` then thins out its `firsts`."""
        for chunk, draws in self.source.read(index):
            chunk = replace(chunk, columns={**chunk.columns, _DRAW: pa.array(draws)})
            drawn, useful = chunk.take(np.flatnonzero(draws < self.rate)), self._useful(chunk)
            useful &= draws >= self.rate
            yield Seen(len(chunk), [drawn], [chunk.take(np.flatnonzero(useful))], self.nothing.few)

    def merge(self, earlier: Seen, later: Seen) -> Seen:
        few, firsts = earlier.few & later.few, [*earlier.firsts, *later.firsts]
        if firsts:
            rows, few = self._first_rows(table := concatenate(firsts), few)
            firsts = [table.take(np.flatnonzero(rows))]
        return Seen(earlier.rows + later.rows, [*earlier.drawn, *later.drawn], firsts, few)

    def sample(self, seen: Seen, is_quantity: bool) -> Sample:
        """Return the drawn rows, and others only for the values that those lack."""
        table = concatenate([*seen.drawn, *seen.firsts])
        draws = np.asarray(table.columns[_DRAW])
        useful = np.flatnonzero(self._useful(table))
        few = seen.few - {self.target} if is_quantity else seen.few
        firsts = useful[self._first_rows(table.take(useful), few)[0]] if few else useful[:0]
        own = {name: table.columns[name] for name in self.source.top.columns}
        whole = Sample(
            **vars(replace(table, source=str(self.source.root), columns=own)), draws=draws
        )
        return whole.take(np.union1d(np.flatnonzero(draws < self.rate), firsts))

    def _useful(self, table: Table) -> NDArray[np.bool_]:
        """Mark the rows that will be learned from, as far as is known yet."""
        column = table.columns[self.target]
        is_text = pa.types.is_large_string(column.type)  # Among classes, `NA` is a label.
        useful = np.array(pc.not_equal(column, "")) if is_text else ~find_missing(column)
        if self.weight:
            for values in read_numbers(table.columns[self.weight]).values():
                useful &= values != 0
        return useful

    def _first_rows(
        self, table: Table, names: Collection[str]
    ) -> tuple[NDArray[np.bool_], frozenset[str]]:
        """Mark the first rows of each value in the columns that have few, and name those."""
        most = np.clip(_MOST_CELLS // len(table.columns) ** 2, 2, _MOST_LEVELS)
        rows, few = np.zeros(len(table), bool), set()
        for name in names:
            encoded = pc.dictionary_encode(table.columns[name], null_encoding="encode")
            if len(encoded.dictionary) > (MAX_CLASSES if name == self.target else most):
                continue
            few.add(name)
            codes = encoded.indices.to_numpy()
            wanted = _ROWS_A_CLASS if name == self.target else _ROWS_A_LEVEL
            rows |= pd.Series(codes).groupby(codes).cumcount().to_numpy() < wanted
        return rows, frozenset(few)
