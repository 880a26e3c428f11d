"""Tables in memory: DataFrames, Series, arrays, sparse matrices and records."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from wingspan.data.table.cells import CHUNK_CELLS, IN_MEMORY, Table, cell_text
from wingspan.data.table.typed import typed_table
from wingspan.errors import DataError


def is_series(data: object) -> bool:
    """Say whether this is a pandas Series, without importing pandas, which is slow to load."""
    return isinstance(data, getattr(sys.modules.get("pandas"), "Series", ()))


def is_sparse(data: object) -> bool:
    return hasattr(data, "tocsr")


def frame_chunks(data: Any) -> Iterator[Table]:
    """Yield a table in memory. Of a sparse matrix, only some rows at a time are made dense."""
    if not is_sparse(data) or data.ndim != 2:
        yield frame_table(data)
        return
    matrix, size = data.tocsr(), max(256, 16 * CHUNK_CELLS // max(1, data.shape[1]))
    for start in range(0, matrix.shape[0], size):
        chunk = frame_table(matrix[start : start + size])
        yield replace(chunk, rows=chunk.rows + start)


def frame_table(data: Any) -> Table:
    """Read a DataFrame, or what makes one: a 2-D array, records, columns, or a dict of one row."""
    import pandas as pd

    if isinstance(data, dict) and not any(map(np.ndim, data.values())):
        data = [data]
    data = data.toarray() if is_sparse(data) else data
    if type(data) is np.ndarray and data.ndim == 2 and np.can_cast(data.dtype, np.float64):
        columns = np.ascontiguousarray(data.T, data.dtype.newbyteorder("="))
        arrays = [pa.array(column, from_pandas=True) for column in columns]
        return typed_table(IN_MEMORY, [""] * len(arrays), arrays, np.arange(len(data)) + 1, False)
    try:
        frame = pd.DataFrame(data.to_pandas() if hasattr(data, "to_pandas") else data)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"Cannot read a table from this {type(data).__name__} ({error}). "
            "Pass a path, a DataFrame or a 2-D array."
        ) from error
    named = isinstance(data, pd.DataFrame) or not isinstance(frame.columns, pd.RangeIndex)
    header = [str(name) if named else "" for name in frame.columns]
    arrays = [_arrow(series) for _, series in frame.items()]
    return typed_table(IN_MEMORY, header, arrays, np.arange(1, len(frame) + 1), named)


def with_index(data: Any, names: Sequence[object]) -> Any:
    """Make columns of the levels of a DataFrame's or Series' index that are among `names`."""
    if not hasattr(data, "reset_index"):
        return data
    columns = [data.name] if is_series(data) else data.columns
    wanted = [name for name in names if isinstance(name, str) and name not in columns]
    levels = [name for name in data.index.names if name in wanted]
    return data.reset_index(levels) if levels else data


def value_columns(values: Any, stem: str) -> Table:
    """Make columns of labels, groups or the like that were passed beside the data."""
    import pandas as pd

    if np.ndim(values) not in (1, 2):
        raise DataError(
            f"{stem} needs a value or a row for each example, not shape {np.shape(values)}."
        )
    frame = pd.DataFrame(values)
    if frame.shape[1] > 1 and frame.isin([0, 1]).all(axis=None) and (frame.sum(axis=1) == 1).all():
        frame = pd.DataFrame(frame.idxmax(axis=1).astype("category"))  # These are one-hot labels.
    if list(frame.columns) == list(range(frame.shape[1])):
        frame.columns = [stem] if frame.shape[1] == 1 else [f"{stem}{i + 1}" for i in frame.columns]
    return replace(frame_table(frame), source=stem)


def join(table: Table, extra: Table) -> Table:
    if len(extra) != len(table):
        raise DataError(f"{extra.source} has {len(extra):,} rows, but the data has {len(table):,}.")
    columns = {**table.columns, **extra.columns}
    return replace(table, columns=columns, categorical=table.categorical | extra.categorical)


def _arrow(series: Any) -> pa.Array:
    import pandas as pd

    kind = series.cat.categories.dtype if series.dtype == "category" else series.dtype
    if isinstance(kind, pd.SparseDtype):
        series = series.sparse.to_dense()
    elif isinstance(kind, pd.PeriodDtype) and "W-" in kind.name:
        series = series.astype(kind).dt.start_time  # Other periods are written as dates are.
    elif isinstance(kind, pd.PeriodDtype | pd.IntervalDtype):
        series = series.astype(str)
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # The values are of mixed types.
        array = None
    # Arrow gives all datetime objects the zone of the first, which would move their wall time.
    if array is None or (series.dtype == object and getattr(array.type, "tz", None)):
        return pa.array(map(cell_text, series.astype(object).where(series.notna(), None)))
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
