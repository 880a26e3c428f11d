"""Columns in which each cell is a list of numbers of one length, such as an embedding."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.arrays import Floats
from wingspan.data.table.cells import Table
from wingspan.data.table.numbers import find_missing, plain_floats


def vector_length(texts: pa.Array) -> int:
    """Return how many numbers each cell holds, or 0 unless all are lists of the same length.

    >>> vector_length(pa.array(["[1, 2.5]", "", "[3 4]"], pa.large_string()))
    2
    """
    present = texts.filter(~find_missing(texts))
    if not pc.all(pc.match_substring_regex(present, r"(?s)^\[[^\[]*\]$")).as_py():
        return 0
    lists = _elements(present)
    lengths = pc.unique(pc.list_value_length(lists)).to_pylist()
    return lengths[0] if len(lengths) == 1 and plain_floats(lists.flatten()) is not None else 0


def read_vectors(table: Table, name: str, length: int) -> Floats:
    """Return a row of numbers for each cell. For a missing value, they are all NaN."""
    texts = table.strings(name)
    present = np.flatnonzero(~find_missing(texts))
    lists = _elements(texts.take(present))
    values = plain_floats(lists.flatten())
    if values is None or (np.asarray(pc.list_value_length(lists)) != length).any():
        for position, cell in zip(present.tolist(), lists, strict=True):
            if len(cell) != length or plain_floats(cell.values) is None:
                raise table.fault(name, position, f"is not a list of {length:,} numbers.")
    vectors = np.full((len(texts), length), np.nan)
    vectors[present] = np.reshape(np.asarray(values), (-1, length))
    return vectors


def _elements(texts: pa.Array) -> pa.Array:
    for mark in ",'":  # The numbers of a JSON file come as Python writes a list of texts.
        texts = pc.replace_substring(texts, mark, " ")
    return pc.ascii_split_whitespace(pc.ascii_trim(texts, "[] \n"))
