"""Tables that come with types: DataFrames, arrays and Parquet files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wingspan.data.table.cells import (
    CHUNK_CELLS,
    IN_MEMORY,
    Table,
    as_text,
    cell_text,
    column_names,
)
from wingspan.errors import DataError


def frame_table(data: Any) -> Table:
    """A DataFrame, or what makes one: a 2-D array, records, a dict of columns, or one row."""
    if isinstance(data, pd.Series):
        data = [data.to_dict()]
    elif isinstance(data, dict) and not any(map(np.ndim, data.values())):
        data = [data]
    try:
        data = data.toarray() if hasattr(data, "toarray") else data
        frame = data.to_pandas() if hasattr(data, "to_pandas") else pd.DataFrame(data)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"Cannot read a table from this {type(data).__name__} ({error}). "
            "Pass a path, a DataFrame or a 2-D array."
        ) from error
    named = isinstance(data, pd.DataFrame) or not isinstance(frame.columns, pd.RangeIndex)
    header = [str(name) if named else "" for name in frame.columns]
    arrays = [_arrow(series) for _, series in frame.items()]
    return _typed_table(IN_MEMORY, header, arrays, np.arange(1, len(frame) + 1), named)


def with_index(data: Any, names: Sequence[object]) -> Any:
    """A DataFrame with the named levels of its index as columns."""
    if not isinstance(data, pd.DataFrame):
        return data
    wanted = [name for name in names if isinstance(name, str) and name not in data.columns]
    levels = [name for name in data.index.names if name in wanted]
    return data.reset_index(levels) if levels else data


def value_columns(values: Any, stem: str) -> Table:
    """Labels, groups or the like that were passed beside the data, as columns of their own."""
    if np.ndim(values) not in (1, 2):
        raise DataError(
            f"{stem} needs a value or a row for each example, not shape {np.shape(values)}."
        )
    frame = pd.DataFrame(values)
    if frame.shape[1] > 1 and frame.isin([0, 1]).all(axis=None) and (frame.sum(axis=1) == 1).all():
        frame = pd.DataFrame(frame.idxmax(axis=1).astype("category"))  # One-hot labels.
    if list(frame.columns) == list(range(frame.shape[1])):
        frame.columns = [stem] if frame.shape[1] == 1 else [f"{stem}{i + 1}" for i in frame.columns]
    return replace(frame_table(frame), source=stem)


def join(table: Table, extra: Table) -> Table:
    if len(extra) != len(table):
        raise DataError(f"{extra.source} has {len(extra):,} rows, but the data has {len(table):,}.")
    columns = {**table.columns, **extra.columns}
    return replace(table, columns=columns, categorical=table.categorical | extra.categorical)


def parquet_chunks(path: Path, groups: range | None = None) -> Iterator[Table]:
    """All rows, or those of some row groups."""
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
            names = file.schema_arrow.names
            index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            names = [name for name in names if not (name in index and name.startswith("__"))]
            skipped = range(groups.start if groups else 0)
            first = 1 + sum(file.metadata.row_group(i).num_rows for i in skipped)
            size = max(256, CHUNK_CELLS // max(1, len(names)))
            for batch in file.iter_batches(size, groups, names):
                rows = np.arange(first, first + len(batch))
                yield _typed_table(str(path), batch.schema.names, batch.columns, rows, named=True)
                first += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} cannot be read as Parquet ({error}).") from error


def _typed_table(
    source: str, header: Sequence[str], arrays: Sequence[pa.Array], rows: np.ndarray, named: bool
) -> Table:
    columns = dict(zip(column_names(header, source), arrays, strict=True))
    declared = frozenset(n for n, column in columns.items() if pa.types.is_dictionary(column.type))
    plain = {name: _plain(column) for name, column in columns.items()}
    return Table(source, plain, rows, named, categorical=declared)


def _arrow(series: pd.Series) -> pa.Array:
    kind = series.cat.categories.dtype if series.dtype == "category" else series.dtype
    if isinstance(kind, pd.PeriodDtype | pd.IntervalDtype):
        series = series.astype(str)
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Values of mixed types.
        return pa.array(map(cell_text, series.astype(object).where(series.notna(), None)))
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _plain(column: pa.Array) -> pa.Array:
    """The column in one of the types that a `Table` holds."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_float32(kind):
        return column
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return pc.cast(column, pa.float64())
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return pc.cast(column, pa.timestamp("us"), safe=False)
    if pa.types.is_duration(kind):
        return pa.array(column.to_pandas().dt.total_seconds(), from_pandas=True)
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return pc.utf8_trim_whitespace(pc.cast(column, pa.large_string()).fill_null(""))
    return as_text(column)
