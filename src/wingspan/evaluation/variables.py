"""A table's columns as the checks see them: one number for each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.arrays import Floats
from wingspan.data.table.cells import Table
from wingspan.data.table.notation import Notation
from wingspan.data.table.numbers import MISSING, find_missing
from wingspan.data.table.schema import TableSchema

_PROBE = 200
_MOST_CELLS = 3_000_000  # Of columns that are read only for the checks.


@dataclass(frozen=True)
class Variable:
    name: str
    type: str  # "number", "category" (as codes), "date", or "text" (as its length).
    values: Floats  # NaN for a gap.
    blanks: int = 0  # Of a category: how many of its first levels stand for a gap.

    def at(self, rows: np.ndarray | slice) -> Floats:
        values = self.values[rows]
        return np.where(values < self.blanks, np.nan, values) if self.blanks else values


def features(schema: TableSchema, x: Floats) -> list[Variable]:
    """The columns that a model learns from, in the table's order. A date is its first part."""
    found, start = {}, 0
    for column in schema.columns:
        levels = column.levels[: 4 * len(MISSING)] if column.type == "category" else ()
        blanks = sum(level.lower() in MISSING for level in levels)
        found[column.name] = Variable(column.name, column.type, x[:, start], blanks)
        start += len(column.feature_types)
    return [found[name] for name in schema.layout if name in found]


def unused(table: Table, names: list[str], notation: Notation) -> list[Variable]:
    """Columns that no model sees. Nothing in them is an error."""
    most = min(50, 1 + _MOST_CELLS // len(table))
    return [_read(table, name, notation) for name in names[:most]]


def _read(table: Table, name: str, notation: Notation) -> Variable:
    column = table.columns[name]
    probe = Table(table.source, {name: column[:_PROBE]}, table.rows[:_PROBE])
    readers: dict[str, Any] = {"number": notation.numbers, "date": notation.dates}
    for kind, read in readers.items():
        if not pa.types.is_boolean(column.type) and read(probe, name).share_read() == 1:
            reading = read(table, name)
            return Variable(name, kind, reading.values[reading.best()[0]])
    codes = pc.dictionary_encode(column, null_encoding="encode").indices.to_numpy()
    return Variable(name, "category", np.where(find_missing(column), np.nan, codes))


def neighbours(values: Floats) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows that are next to each other by value. Ties are in no order; gaps are out."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(values)))
    rows = rows[np.argsort(values[rows], kind="stable")]
    return rows[:-1], rows[1:]


def standardised(x: Floats) -> Floats:
    """Each column with a mean of 0 and a variance of 1, or else 0, as gaps are."""
    filled = ~np.isnan(x)
    centred = np.where(filled, x - np.nansum(x, axis=0) / np.maximum(1, filled.sum(axis=0)), 0)
    scale = np.sqrt(np.mean(centred**2, axis=0))
    return np.asarray(centred / np.where(scale > 0, scale, 1))


def ranks(x: Floats) -> Floats:
    """Each column's ranks, standardised."""
    return standardised(pd.DataFrame(x).rank().to_numpy())
